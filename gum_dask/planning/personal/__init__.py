"""The job of personal lists, behind `recommend`."""
