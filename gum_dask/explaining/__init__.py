"""Why one user gets the items on their list."""
