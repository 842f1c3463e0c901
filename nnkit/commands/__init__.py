"""The command line. `declaration.COMMANDS` names each command's module.

Only this layer knows typer and rich.
"""
