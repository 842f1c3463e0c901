"""The rows of `registry.SPECIAL`, in files named after the families of `nnkit.ops`."""
