"""Recipes: their settings, their checks and their files."""
