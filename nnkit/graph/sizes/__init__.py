"""Sizes as expressions, with which one plan serves many sizes. `symint.py` is the way in."""
