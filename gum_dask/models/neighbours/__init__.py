"""Each item's neighbours: the items that the same users have."""
