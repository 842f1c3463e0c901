"""What `inspect`, `compare`, `bench` and `run --expect` do, as library calls."""
