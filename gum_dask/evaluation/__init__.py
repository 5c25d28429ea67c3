"""`backtest` and `evaluate`: lists scored on the events that followed them."""
