"""Finding out about tasks and failures: checks, selection, blame and stress."""
