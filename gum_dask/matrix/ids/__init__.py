"""User and item ids: their types, their order, and how two inputs are matched by them."""
