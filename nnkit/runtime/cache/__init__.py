"""What the disk cache keeps of a model: its interface, its plans and its packed weights."""
