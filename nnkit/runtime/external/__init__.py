"""Other runtimes as backends. Each runs in a child process, and only when the user names it."""
