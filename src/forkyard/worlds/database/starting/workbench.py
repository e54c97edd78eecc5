"""A private copy of the user's database, on which triggers and foreign keys are off, to cut down and mask."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Protocol

from forkyard.worlds.database.tables import ForeignKey, Table


class Workbench(Protocol):
    tables: dict[str, Table]
    foreign_keys: list[ForeignKey]
    names: dict[str, str]  # how each table is written in SQL
    failure: type[Exception]

    def run(self, sql: str) -> list[Any]:
        """The rows, as tuples."""

    def address(self, table: Table, alias: str) -> str:
        """SQL for a text that identifies a row among those of all tables."""

    def values(self, table: Table, column: str) -> list[Any]:
        """A column's distinct values other than null, in a form that `replace` takes."""

    def replace(self, table: Table, column: str, pairs: Iterable[tuple[Any, Any]]) -> None: ...

    def save(self, folder: Path, scrub: bool) -> dict[str, str]:
        """Write the database, and return the settings that name it. `scrub` clears hidden copies of old values."""
