"""The Virtual Cell Challenge: the official scores and file contracts of 2025 and 2026."""
