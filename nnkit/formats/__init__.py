"""Model files: read them, check them, import them as core operators, and export those."""
