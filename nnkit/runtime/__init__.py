"""Sessions: from a checked model and a call's inputs to its outputs."""
