"""What a TensorFlow Lite Micro project needs for a model: an arena, and an operator resolver."""
