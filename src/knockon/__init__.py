"""Predict the knock-on effects of a gene knockout, and score such predictions."""
