"""The rows in a world's data/ folder."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from forkyard.core.errors import BadInput
from forkyard.core.records import suggest
from forkyard.core.rows import Row
from forkyard.files.reading import MAX_DATA_BYTES
from forkyard.files.records import json_records
from forkyard.worlds.database.settings import find_file
from forkyard.worlds.database.spreadsheet import column_for, csv_rows
from forkyard.worlds.database.tables import TableSchema, table_named


def data_files(folder: Path, tables: dict[str, TableSchema]) -> Iterator[tuple[Path, TableSchema]]:
    data = find_file(folder, "data")
    for path in sorted(data.iterdir()) if data and data.is_dir() else ():
        if path.name.startswith((".", "~$")) or path.is_dir():
            continue
        table = table_named(tables, path.stem)
        if path.suffix.lower() in (".csv", ".tsv", ".json", ".jsonl"):
            if table is None:
                raise BadInput(f"{path}: there is no table {path.stem!r}{suggest(path.stem, tables)}")
            yield path, table
        elif table and not find_file(path.parent, f"{path.stem.lower()}.csv"):
            raise BadInput(f"{path}: this kind of file cannot be read; save it as .csv, .json or .jsonl")


def read_rows(path: Path, table: TableSchema, encoding: str | None) -> Iterator[tuple[str, Row]]:
    """Each row with its place, for error messages."""
    read = csv_rows if path.suffix.lower() in (".csv", ".tsv") else _json_rows
    return read(path, table, encoding or "UTF-8")


def _json_rows(path: Path, table: TableSchema, encoding: str) -> Iterator[tuple[str, Row]]:
    for place, record in json_records(path, MAX_DATA_BYTES, encoding=encoding):
        row: dict[str, Any] = {}
        for name, value in record.items():
            column = column_for(table, name)
            if column is None:
                raise BadInput(f"{place}: {table.name} has no column {name!r}{suggest(name, table.types)}")
            if column in row:
                raise BadInput(f"{place}: the column {column} is given twice")
            row[column] = json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else value
        yield place, row
