"""Models of one operator, which show what a real runtime does with each type, rank and option."""
