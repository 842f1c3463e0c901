"""Element-wise functions, reductions, matrix products, sorting and transforms."""
