"""Readers, the Parquet store and the publication of result folders."""
