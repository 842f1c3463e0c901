"""What `bench` does: timing, profiles, traces and baselines."""
