"""`recommend` and its result."""
