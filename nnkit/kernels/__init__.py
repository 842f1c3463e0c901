"""Compiled kernels: their source, and the devices that build and run them."""
