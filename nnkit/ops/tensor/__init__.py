"""Operators that reshape, cut, join and index tensors; sequences, strings and control flow."""
