"""Check a model without running it: its structure, then its format's rules, then its shapes."""
