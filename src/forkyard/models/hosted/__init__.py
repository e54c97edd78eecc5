"""Hosted models, through Pydantic AI's model layer."""
