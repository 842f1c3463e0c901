"""What `eval` computes: a model's score on a data set."""
