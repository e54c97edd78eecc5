"""What a process is told of its world."""

from __future__ import annotations

from typing import NamedTuple

VARIABLE = "FORKYARD_SURROUNDINGS"  # a server's, as JSON
COPY_VARIABLE = "FORKYARD_COPY"  # the address of its database, and the folder through which it gets seeds


class Surroundings(NamedTuple):
    now: float | None
    packages: str  # the folder that holds time-machine
    tables: list[str]
    dates: list[str]  # PostgreSQL's columns in which 'now' and 'today' are times
    source_files: list[str]
    other_databases: list[str]  # PostgreSQL addresses that the user passed on to the code
    ignores_address: bool  # the code never reads DATABASE_URL, so its database is whichever it opens
    beside_apsw: bool  # tools that take `db` run in an attempt's own process too
