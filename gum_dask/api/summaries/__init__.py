"""`summarize`, `compare` and `assign`, and their results."""
