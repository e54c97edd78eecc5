"""What a process is told of its world, and putting that in place before the world's code is loaded."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

from . import chance, clock, connections
from .hooks import when_imported

VARIABLE = "FORKYARD_SURROUNDINGS"  # a server's, as JSON


class Surroundings(NamedTuple):
    now: float | None
    packages: str  # the folder that holds time-machine
    tables: list[str]
    dates: list[str]  # PostgreSQL's columns in which 'now' and 'today' are times
    source_files: list[str]
    other_databases: list[str]  # PostgreSQL addresses that the user passed on to the code
    ignores_address: bool  # the code never reads DATABASE_URL, so its database is whichever it opens
    beside_apsw: bool  # tools that take `db` run in an attempt's own process too

    def install(self) -> bool:
        """Whether the clock is the world's."""
        chance.pin()
        _keep_address()
        when_imported("sqlite3", lambda module: connections.redirect_sqlite(module, self))
        when_imported("psycopg", lambda module: connections.redirect_psycopg(module, self))
        when_imported("psycopg2", lambda module: connections.redirect_psycopg2(module, self))
        when_imported("asyncpg", lambda module: connections.redirect_asyncpg(module, self))
        return self.now is not None and clock.pin(self.now, self.packages)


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
