"""Hosted models, through Pydantic AI's model layer.

A few of its methods are overridden, so run tests/models/providers after upgrading it.
"""
