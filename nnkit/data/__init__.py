"""Read and write arrays and images, and match them to a model's inputs."""
