"""Neural-network layers: convolution, pooling, normalisation, attention and recurrence."""
