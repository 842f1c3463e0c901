"""Ways to make test models, run them in other runtimes, and compare results."""
