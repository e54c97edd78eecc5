"""Reading a table's rows from CSV, however a spreadsheet or a person wrote it."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import islice
from pathlib import Path

from forkyard.core.errors import BadInput
from forkyard.core.records import suggest
from forkyard.core.rows import Cell, Row
from forkyard.core.text import shorten
from forkyard.files.reading import MAX_DATA_BYTES, MIB, read_text
from forkyard.worlds.database.tables import TableSchema

MAX_CELL = 16 * MIB
_TITLE_ROWS = 20
_DATES = ("%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y")
_TIME = re.compile(r",?\s(?P<time>\d\d?:\d\d(?P<seconds>:\d\d)?(?P<half>\s[AaPp][Mm])?)$")
_TRUTH = {"true": 1, "yes": 1, "false": 0, "no": 0}
# Whole words, since an enum's type is its own name, such as STATUS_ENUM or CANDIDATE_STAGE.
_NUMBER_TYPE = re.compile(
    r"\b(U|TINY|SMALL|MEDIUM|BIG|LONG)?(INT(EGER)?|REAL|FLOAT|DOUBLE|NUM(ERIC|BER)?|DEC(IMAL)?|MONEY|BOOL(EAN)?)\d*\b"
)
_DATE_TYPE = re.compile(r"\b(SMALL)?(DATE(TIME(OFFSET)?)?|TIMESTAMP(_?TZ)?)\d*\b")
# By decimal mark. Digits may be grouped in threes by the other mark, a space or an apostrophe.
_NUMBERS = {
    mark: re.compile(
        rf"[+-]?(?:[1-9]\d{{0,2}}(?:[{other} ']\d{{3}})+|\d+|(?=[{mark}]\d))(?:[{mark}]\d*)?(?:e[+-]?\d+)?"
    )
    for mark, other in (".,", ",.")
}


def column_for(table: TableSchema, name: str) -> str | None:
    """The column that a header means: `Order ID` is order_id."""
    if name in table.types:
        return name
    folded = _fold(name)
    found = [column for column in table.types if _fold(column) == folded]
    return found[0] if len(found) == 1 else None


def _fold(name: str) -> str:
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def csv_rows(path: Path, table: TableSchema, encoding: str) -> Iterator[tuple[str, Row]]:
    text = read_text(path, MAX_DATA_BYTES, encoding)
    text = text.removesuffix("\x1a").rstrip().removesuffix("\n```")  # end marks, which would load as a row
    if not text:
        return
    csv.field_size_limit(max(MAX_CELL, csv.field_size_limit()))
    delimiter, header_line, header = _header(path, text, table)
    kinds = [_kind(table.types[column]) if column else "text" for column in header]
    mark = _decimal_mark(_lines(path, text, delimiter), kinds, delimiter)
    last_line = text.rstrip().count("\n") + 1
    for line, cells in _lines(path, text, delimiter):
        if line <= header_line:
            continue
        place = f"{path}, line {line}"
        if any(cell for n, cell in enumerate(cells) if n >= len(header) or not header[n]):
            raise BadInput(f"{place}: a cell has no column in the header; put quotes around text with {delimiter!r}")
        if line == last_line and re.fullmatch(r"(grand )?(total|sum)s?:?", cells[0], re.IGNORECASE):
            raise BadInput(f"{place}: this looks like a spreadsheet's row of totals; remove it, or move it up")
        row: Row = {}
        for n, column in enumerate(header):
            cell = cells[n] if n < len(cells) else ""
            try:
                if column:
                    row[column] = _value(cell, kinds[n], mark) if cell else None
            except ValueError as error:
                raise BadInput(f"{place}, column {column}: {shorten(cell, 60)!r} {error}") from None
        yield place, row


def _lines(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with the line where it starts."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if any(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        cause = f"a cell is longer than the limit of {MAX_CELL // MIB} MiB" if "limit" in str(error) else None
        raise BadInput(f"{path}, line {line}: {cause or 'a quote is out of place or never closed'}") from None


def _header(path: Path, text: str, table: TableSchema) -> tuple[str, int, list[str | None]]:
    """The delimiter and row that name the most columns. Titles may stand above it."""
    best: tuple[int, str, int, list[str]] = (0, ",", 0, [])
    for delimiter in ",;\t|":
        for line, raw in enumerate(islice(io.StringIO(text[:MIB]), _TITLE_ROWS), 1):
            cells = [cell.strip() for cell in next(csv.reader([raw], delimiter=delimiter, skipinitialspace=True), [])]
            named = sum(bool(column_for(table, cell)) for cell in cells[:2000] if cell)
            if named > best[0]:
                best = named, delimiter, line, cells
    named, delimiter, line, cells = best
    if not named:
        raise BadInput(f"{path}: no header row names a column of {table.name}, which has {', '.join(table.types)}")
    if len(cells) == 1 and delimiter == "," and _kind(table.types[column_for(table, cells[0]) or ""]) == "number":
        delimiter = "\x1f"  # a single column of numbers: a comma belongs to the number
    header = [column_for(table, cell) for cell in cells]
    for cell, column in zip(cells, header, strict=True):
        if cell and not column:
            raise BadInput(f"{path}, line {line}: {table.name} has no column {cell!r}{suggest(cell, table.types)}")
        if column and header.count(column) > 1:
            raise BadInput(f"{path}, line {line}: the header names the column {column} twice")
    return delimiter, line, header


def _kind(declared: str) -> str:
    if "JSON" in declared:
        return "text"
    if _NUMBER_TYPE.search(declared):
        return "number"
    return "date" if _DATE_TYPE.search(declared) else "text"


def _bare(cell: str) -> str:
    """A number without its currency sign, and with ordinary spaces and minus."""
    cell = re.sub(r"\s*[$€£¥]\s*", "", unicodedata.normalize("NFKC", cell).lower())
    cell = cell.replace("\u2212", "-").replace("\u2019", "'")
    return f"-{cell[1:-1]}" if cell.startswith("(") and cell.endswith(")") else cell


def _decimal_mark(lines: Iterator[tuple[int, list[str]]], kinds: Sequence[str], delimiter: str) -> str | None:
    """The mark that the file's own numbers prove. Without proof, a file of commas or tabs has decimal points."""
    proven = set()
    commas = False
    for _, cells in lines:
        for cell, kind in zip(cells, kinds, strict=False):
            if kind == "number" and ("," in cell or "." in cell):
                fits = [mark for mark, pattern in _NUMBERS.items() if pattern.fullmatch(_bare(cell))]
                if len(fits) == 1:
                    proven.add(fits[0])
                commas |= "," in cell
    if proven:
        return proven.pop() if len(proven) == 1 else None
    return None if commas or delimiter == ";" else "."


def _date(cell: str) -> Cell:
    """ISO 8601 and Unix times stay as they are. Another spelling becomes ISO 8601 if it reads one way only."""
    if cell.isascii() and cell.isdigit() and 5 < len(cell) < 19:  # five digits would be a spreadsheet's day number
        return int(cell)
    with suppress(ValueError):
        datetime.fromisoformat(cell)
        return cell
    day = cell
    time = ""
    timed = _TIME.search(cell)
    if timed:
        seconds = ":%S" if timed["seconds"] else ""
        form = f"%I:%M{seconds} %p" if timed["half"] else f"%H:%M{seconds}"
        with suppress(ValueError):
            time = f" {datetime.strptime(timed['time'], form).time()}"
            day = cell[: timed.start()]
    readings = set()
    for form in _DATES:
        with suppress(ValueError):
            readings.add(f"{datetime.strptime(day, form).date()}{time}")
    if len(readings) != 1:
        cause = f"is ambiguous: {' or '.join(sorted(readings))}?" if readings else "is not a date;"
        raise ValueError(f"{cause} write it like 2026-01-15{' 09:30:00' if timed else ''}")
    return readings.pop()


def _value(cell: str, kind: str, mark: str | None) -> Cell:
    if kind == "text":
        return cell
    if kind == "date":
        return _date(cell)
    if cell.isascii() and cell.isdigit() and len(cell) < 19:
        return int(cell)
    bare = _bare(cell)
    if bare in _TRUTH:
        return _TRUTH[bare]
    readings = {m: re.sub(rf"[^\de+{m}-]", "", bare).replace(m, ".") for m in ".," if _NUMBERS[m].fullmatch(bare)}
    if not readings:
        raise ValueError("is not a number (an empty cell is NULL)")
    if len(set(readings.values())) > 1 and mark is None:
        raise ValueError(
            f"is ambiguous: {' or '.join(readings.values())}? Write numbers without grouping, like 1234.50"
        )
    number = readings.get(mark or "") or next(iter(readings.values()))
    if not re.fullmatch(r"[+-]?\d+", number):
        return float(number)
    if abs(int(number)) >= 2**63:
        raise ValueError("is too large for an integer; declare the column as text")
    return int(number)
