"""Stated limits, all well above real use. Past one, nnkit refuses and names it."""

MOST_AXES = 32
MOST_NESTING = 24  # subgraphs within subgraphs
