"""Edits that a conversion makes to a model, and how the source then stands in for the result."""
