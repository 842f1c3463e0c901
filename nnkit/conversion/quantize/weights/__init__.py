"""Quantise weights alone, which needs no samples."""
