"""Seeded mutations of the project's models and arrays, put through the commands. See __main__."""
