"""Choose kernels and their arguments for each node. The rules here serve every device."""
