"""What `reduce` does: shrink a model to the fewest operators that still show a fault."""
