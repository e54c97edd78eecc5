"""Isolated machines that run commands, and can be forked.

A runtime provides only a `Machine`. A supervisor inside it (`inside/`) handles commands, files and terminals, so they
behave alike everywhere. `worlds/harbor/build.py` follows Dockerfiles through it too, since an outside builder could not
build on `host` or through the service.
"""
