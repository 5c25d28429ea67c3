"""Top-K lists from factors: the exact search, CANTOR and factor training."""
