"""Models that predict a user's score for an item, and their training."""
