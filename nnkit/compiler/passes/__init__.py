"""The graph rewrites that only the compiled backends need."""
