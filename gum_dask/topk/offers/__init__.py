"""Personal lists under limits on each item's offers: the largest total score, each item's price, and a bound."""
