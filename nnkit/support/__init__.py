"""Errors, notes, safe text, whole-file writes and the disk cache."""
