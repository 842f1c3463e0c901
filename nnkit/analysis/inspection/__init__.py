"""What `inspect` says of a model."""
