"""Quantise a float model, and carry quantisation from one format to another."""
