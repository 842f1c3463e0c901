"""How each core operator is spelled in builtin ones."""
