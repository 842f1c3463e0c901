"""Quantisation operators, and the integer arithmetic of quantised layers."""
