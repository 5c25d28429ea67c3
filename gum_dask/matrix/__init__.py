"""The row-partitioned matrix, its ids, and passes over its blocks."""
