"""The rows of `table.BUILTINS`, by family. Every module here is loaded."""
