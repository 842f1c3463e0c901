"""Scripts that write parts of the manual, and that list the oldest dependencies."""
