"""What defines an operator, and what all the families share."""
