"""What `convert` does, as library calls."""
