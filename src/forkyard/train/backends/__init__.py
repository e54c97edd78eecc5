"""What changes the weights: the embedded trainer, or verl on a cluster."""
