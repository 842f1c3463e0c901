"""The rows of `registry.BUILTINS`, in files named as in `nnkit.ops`. All are loaded."""
