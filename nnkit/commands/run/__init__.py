"""The `run` command and its parts."""
