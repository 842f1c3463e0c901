"""Quantise activations and weights, with scales that are calibrated on samples."""
