"""The rules that export core operators as builtin ones, in files named as in `nnkit.ops`."""
