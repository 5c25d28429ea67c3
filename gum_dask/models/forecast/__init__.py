"""The forecast: the chance that a user has an event for an item in the next period."""
