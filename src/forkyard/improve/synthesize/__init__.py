"""`synthesize`: new tasks for a world, written by a model and kept only if they hold up."""
