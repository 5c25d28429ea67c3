"""Layouts: how the cells of a `Table` become a matrix, and the guess of which layout it has."""
