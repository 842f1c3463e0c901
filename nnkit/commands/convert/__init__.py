"""`nnkit convert`."""
