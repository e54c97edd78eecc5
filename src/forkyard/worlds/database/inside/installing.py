"""Putting a process's surroundings in place, before the world's code is loaded."""

from __future__ import annotations

import os
from typing import Any

from . import chance, clock, connections
from .hooks import when_imported
from .surroundings import Surroundings


def install(world: Surroundings) -> bool:
    """Pin chance and the clock, and lead connections to the copy. Returns whether the clock is the world's."""
    chance.pin()
    _keep_address()
    when_imported("sqlite3", lambda module: connections.redirect_sqlite(module, world))
    when_imported("psycopg", lambda module: connections.redirect_psycopg(module, world))
    when_imported("psycopg2", lambda module: connections.redirect_psycopg2(module, world))
    when_imported("asyncpg", lambda module: connections.redirect_asyncpg(module, world))
    return world.now is not None and clock.pin(world.now, world.packages)


def enter(address: str) -> None:
    """Give this process its copy."""
    connections.copy = os.environ["DATABASE_URL"] = address


def _keep_address() -> None:
    """A `.env` that is loaded with override changes every variable but this one."""
    kind: Any = type(os.environ)
    original = kind.__setitem__

    def set_variable(self: Any, name: Any, value: Any) -> None:
        original(self, name, connections.copy if name == "DATABASE_URL" and connections.copy else value)

    kind.__setitem__ = set_variable
