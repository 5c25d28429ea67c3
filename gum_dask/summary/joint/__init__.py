"""Shared lists under a budget, limits on the offers, required items and forbidden pairs."""
