"""Host a challenge. `client`, `requirements` and `vetting` work without the extra `host`."""
