"""The gum-dask command: argument parsing only."""
