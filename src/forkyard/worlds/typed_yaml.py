"""Import these from `forkyard.files`."""

from forkyard.files.typed_yaml import Placed, Plain, read_yaml, resolve

__all__ = ["Placed", "Plain", "read_yaml", "resolve"]
