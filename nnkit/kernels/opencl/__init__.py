"""The `cl` backend: the same kernels, built and run through OpenCL."""
