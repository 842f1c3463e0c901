"""What other runtimes can run, as tables and rules. No runtime is imported here."""
