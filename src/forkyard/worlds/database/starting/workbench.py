"""A private copy of the user's database, on which triggers and foreign keys are off, to cut down and mask."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

from forkyard.worlds.database.tables import ForeignKey, TableSchema


class Workbench(Protocol):
    tables: dict[str, TableSchema]
    foreign_keys: list[ForeignKey]
    names: dict[str, str]  # how each table is written in SQL
    failure: type[Exception]

    def run(self, sql: str) -> list[Any]:
        """The rows, as tuples."""

    def address(self, table: TableSchema, alias: str) -> str:
        """SQL for a text that identifies a row among those of all tables."""

    def stored_columns(self) -> list[tuple[str, str]]:
        """Every table and column that holds values of its own, the text of search indexes included."""

    def object_names(self) -> list[str]:
        """Of tables, columns, views, indexes and the like."""

    def values(self, table: str, column: str, limit: int | None = None) -> list[Any]:
        """A column's distinct values other than null, in a form that `replace` takes; of `limit` rows, if given."""

    def replace(self, table: str, column: str, pairs: Iterable[tuple[Any, Any]]) -> None: ...

    def rewriting(self, rewrite: Callable[[str], str]) -> AbstractContextManager[None]:
        """Pass the schema's SQL through `rewrite`. The rows are to be brought into line with it inside the block."""

    def empty_indexes(self) -> None:
        """Clear the search indexes that have text of their own, since no key says which rows it belongs to."""

    def reindex(self, pairs: Iterable[tuple[str, str]]) -> list[str]:
        """Bring search indexes and statistics into line with the rows, given the replaced texts and their masks.

        Returns the tables that could only be emptied.
        """

    def save(self, folder: Path) -> dict[str, str]:
        """Write the database, and return the settings that name it."""
