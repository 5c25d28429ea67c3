"""Benchmarks: run one from the project root, as `python -m benchmarks.NAME`."""
