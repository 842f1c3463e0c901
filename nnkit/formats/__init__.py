"""Model and array files: reading them, their rules, and lowering to the core vocabulary."""
