"""Databases, as a source and as a destination, through ADBC."""
