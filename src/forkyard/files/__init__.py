"""Reading the files that people save, and writing files whole or not at all."""
