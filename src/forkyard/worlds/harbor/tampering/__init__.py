"""Finding the files through which an agent could replace or configure the test runner, and putting them back."""
