"""The `bench` command and its parts."""
