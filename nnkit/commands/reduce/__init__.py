"""`nnkit reduce`."""
