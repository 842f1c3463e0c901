"""`nnkit eval` and its report."""
