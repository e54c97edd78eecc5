"""Processes for other people's code: a fork server, workers forked from it, and what they must not reach."""
