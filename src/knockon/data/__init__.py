"""Read, align, recognise the scale, write."""
