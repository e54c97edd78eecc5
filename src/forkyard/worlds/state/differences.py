"""Comparing two states that began alike, by the entries that each has changed."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any, Literal

from forkyard.core.episodes import Difference
from forkyard.core.rows import Cell, NewKey, Row, RowChange
from forkyard.core.text import encodable, shorten
from forkyard.worlds.database.keys import words
from forkyard.worlds.state.inside.tracker import ABSENT, Absent, EntryChange

Place = tuple[str, str | None]  # a table, and a key if it has keys
NetChanges = dict[Place, EntryChange]
KEY = "(key)"  # the column that holds an entry's key, where it is shown as a row
_MOST_PATHS = 50


def net(changes: Iterable[EntryChange]) -> NetChanges:
    """Each entry's first value and its last."""
    found: NetChanges = {}
    for change in changes:
        found[change[:2]] = found.get(change[:2], change)._replace(after=change.after)
    return found


def spelt(value: Any) -> str:
    """Equal for equal values, whatever the order of keys. 1, 1.0 and true all differ."""
    return "" if isinstance(value, Absent) else json.dumps(value, sort_keys=True, ensure_ascii=False)


def differences(
    expected: NetChanges, actual: NetChanges, graded: Callable[[Place, Any], Any] = lambda place, value: value
) -> Iterator[Difference]:
    """`graded` respells an entry so that equal meanings are equal values."""
    for place, change in (expected | actual).items():
        start = graded(place, change.before)
        want, got = (graded(place, side[place].after) if place in side else start for side in (expected, actual))
        if spelt(want) == spelt(got):
            continue
        kind: Literal["missing", "extra", "wrong"]
        kind = "missing" if spelt(got) == spelt(start) else "extra" if spelt(want) == spelt(start) else "wrong"
        for name, key, wanted, found in _rows(place, want, got):
            want_row, got_row = _row(key, wanted), _row(key, found)
            columns = []
            if want_row and got_row:
                blank: Row = dict.fromkeys([*want_row, *got_row])
                want_row, got_row = blank | want_row, blank | got_row
                columns = [column for column in blank if repr(want_row[column]) != repr(got_row[column])]
            yield Difference(
                kind=kind,
                table=place[0],
                key={} if key is None else {KEY: key},
                columns=tuple(columns),
                expected=want_row,
                actual=got_row,
                paths=tuple(map(encodable, _paths(name, wanted, found)))[:_MOST_PATHS],
            )


def row_changes(changes: Sequence[EntryChange], arguments: Mapping[str, Any]) -> Iterator[RowChange]:
    """A call's changes as rows, which is how episodes keep them."""
    for change in changes:
        for _, key, before, after in _rows(change[:2], change.before, change.after):
            own = after.get("id") if key is None and isinstance(after, dict) else key
            new_key = None
            if isinstance(before, Absent) and isinstance(own, int | str):
                new_key = NewKey(value=own, counted=False, given=next(words(own)) in words(arguments))
            yield RowChange(table=change.table, before=_row(key, before), after=_row(key, after), new_key=new_key)


def _rows(place: Place, one: Any, other: Any) -> Iterator[tuple[str, str | None, Any, Any]]:
    """The rows that differ, with their paths and keys. A table that is a list has a row for each item."""
    table, key = place
    if key is None and isinstance(one, list) and isinstance(other, list):
        yield from ((f"{table}[{index}]", None, a, b) for index, a, b in unequal_items(one, other))
    elif spelt(one) != spelt(other):
        yield table if key is None else f"{table}.{key}", key, one, other


def unequal_items(one: list[Any], other: list[Any]) -> Iterator[tuple[int, Any, Any]]:
    """Paired by position, but for a common end, so that an item that is put in or taken out shifts no others."""
    first, second = list(map(spelt, one)), list(map(spelt, other))
    shorter = min(len(one), len(other))
    head = next((n for n in range(shorter) if first[n] != second[n]), shorter)
    tail = next((n for n in range(shorter - head) if first[-1 - n] != second[-1 - n]), shorter - head)
    pairs = zip_longest(one[head : len(one) - tail], other[head : len(other) - tail], fillvalue=ABSENT)
    return ((index, a, b) for index, (a, b) in enumerate(pairs, head) if spelt(a) != spelt(b))


def _row(key: str | None, value: Any) -> Row | None:
    if isinstance(value, Absent):
        return None
    fields = value if isinstance(value, dict) else {"value": value}
    keyed: Row = {} if key is None else {KEY: key}
    return keyed | {name: _cell(field) for name, field in fields.items()}


def _cell(value: Any) -> Cell:
    if value is None or type(value) is int or (type(value) is float and math.isfinite(value)):
        return value
    return encodable(value if isinstance(value, str) else spelt(value))


def _paths(path: str, expected: Any, actual: Any) -> Iterator[str]:
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key in expected | actual:
            yield from _paths(f"{path}.{key}", expected.get(key, ABSENT), actual.get(key, ABSENT))
    elif isinstance(expected, list) and isinstance(actual, list):
        for index, wanted, found in unequal_items(expected, actual):
            yield from _paths(f"{path}[{index}]", wanted, found)
    elif spelt(expected) != spelt(actual):
        bare = _is_plain_text(expected) and _is_plain_text(actual)
        found, wanted = (shorten(value if bare else spelt(value) or "absent", 160) for value in (actual, expected))
        yield f"{path}: {found}, expected {wanted}"


def _is_plain_text(value: Any) -> bool:
    return isinstance(value, str) and value != "" and value == " ".join(value.split())
