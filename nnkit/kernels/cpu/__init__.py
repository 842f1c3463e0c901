"""The `cpu` backend: kernels built with the system's C compiler, run by a thread pool."""
