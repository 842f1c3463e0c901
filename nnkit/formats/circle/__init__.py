"""Circle, and TFLite, from which it grew."""
