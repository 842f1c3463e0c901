"""What `compare` does: find where two runs part."""
