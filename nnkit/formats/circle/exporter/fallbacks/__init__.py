"""Other ways to write a builtin operator that the job's target cannot run as it is."""
