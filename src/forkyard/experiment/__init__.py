"""Runs in a folder, under one resume rule, budget, progress display, task split and gate."""
