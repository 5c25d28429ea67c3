"""The job of shared lists, behind `summarize`, `compare` and `assign`."""
