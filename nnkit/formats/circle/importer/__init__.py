"""Translate Circle's and TFLite's operators into core ones."""
