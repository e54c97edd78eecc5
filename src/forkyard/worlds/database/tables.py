"""What the grader needs to know about a database's tables."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from forkyard.core.records import suggest
from forkyard.core.rows import Row, RowChange

Column = tuple[str, str]  # the names of a table and of one of its columns


class SearchIndex(NamedTuple):
    """A SQLite full-text table that keeps no text of its own."""

    module: str
    columns: tuple[str, ...]
    like: str  # the arguments of a table that would find the same words in a text
    content: str  # the table that it is over, if any
    content_rowid: str
    kept_by_triggers: bool


class TableSchema(NamedTuple):
    name: str
    types: dict[str, str]  # every column's declared type, in upper case
    key: tuple[str, ...]
    references: dict[str, tuple[str, str]]  # column -> (table, column)
    rowid: str | None = None  # SQLite: a name for the row's address, if it has one
    generated: tuple[str, ...] = ()  # PostgreSQL: columns that a sequence or a random UUID fills
    computed: Mapping[str, tuple[str, ...]] = {}  # each column that is `generated always as`, and those that it reads
    shadow: str | None = None  # SQLite: the table in which a virtual one lists its rows
    search: SearchIndex | None = None

    @property
    def own_key(self) -> str | None:
        """The one column of the key that may be generated. One that points at another table is not."""
        candidates = self.key if len(self.key) == 1 else [column for column in self.key if column in self.generated]
        return candidates[0] if len(candidates) == 1 and candidates[0] not in self.references else None


class ForeignKey(NamedTuple):
    table: str
    parent: str
    pairs: list[tuple[str, str]]  # each column, and the parent's that it refers to


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def table_named(tables: Mapping[str, TableSchema], name: str) -> TableSchema | None:
    """The table of this name, in any letter case.

    The schema may be given for `public`, and left out where only one has such a table.
    """
    wanted = name.lower().removeprefix("public.")
    exact = [table for table in tables.values() if table.name.lower() == wanted]
    found = exact or [table for table in tables.values() if table.name.lower().endswith(f".{wanted}")]
    return tables.get(name) or (found[0] if len(found) == 1 else None)


def date_columns(tables: Mapping[str, TableSchema]) -> set[str]:
    """The names, in lower case, that stand for a date or a time in every table that has them."""
    columns = [(name.lower(), type) for table in tables.values() for name, type in table.types.items()]
    return {name for name, _ in columns} - {name for name, type in columns if not type.startswith(("DATE", "TIME"))}


def column_named(tables: Mapping[str, TableSchema], name: str) -> tuple[str, str]:
    """The table and column that TABLE.COLUMN names. Raises LookupError with a hint."""
    table_name, _, column = name.rpartition(".")
    table = table_named(tables, table_name)
    spelt = [c for c in table.types if c.lower() == column.lower()] if table else []
    if table and spelt:
        return table.name, column if column in spelt else spelt[0]
    known = [f"{table.name}.{column}" for table in tables.values() for column in table.types]
    raise LookupError(f"unknown column {name!r}{suggest(name, known) or '; write it as TABLE.COLUMN'}")


# A server can create, alter and drop tables. That is graded as a change to the rows of this one.
SCHEMA = TableSchema("(schema)", {"table": "TEXT", "columns": "TEXT"}, ("table",), {})
DAMAGED = "(damaged)"  # in place of the columns of one that cannot be read


def schema_changes(was: Mapping[str, str], now: Mapping[str, str]) -> Iterator[RowChange]:
    """The tables that were made, altered or dropped, as rows of `(schema)`. Both sides map a table to its columns."""
    for name in dict.fromkeys([*was, *now]):
        if was.get(name) != now.get(name):
            before: Row | None = {"table": name, "columns": was[name]} if name in was else None
            after: Row | None = {"table": name, "columns": now[name]} if name in now else None
            yield RowChange(table=SCHEMA.name, before=before, after=after)
