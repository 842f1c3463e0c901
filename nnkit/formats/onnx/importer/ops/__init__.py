"""The rows of `table.SPECIAL`, by family. Every module here is loaded."""
