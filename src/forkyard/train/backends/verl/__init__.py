"""Training on a cluster, through an unmodified verl."""
