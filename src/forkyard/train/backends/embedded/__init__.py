"""The trainer that runs in this process, on a CPU or one GPU."""
