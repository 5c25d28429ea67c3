"""Containers: text, Parquet, JSON Lines, workbooks and tables in memory, all opened as one kind of `Table`."""
