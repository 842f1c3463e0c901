"""Kernels: NumPy ones for every operator, and compiled ones for the CPU and for OpenCL."""
