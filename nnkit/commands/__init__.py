"""The command line: one file for each command. Only this layer knows typer and rich."""
