"""What `inspect`, `bench` and `run --expect` do, as library calls."""
