"""Is a model sound? Its structure, then its format's rules, then its shapes."""
