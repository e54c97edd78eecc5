"""Generated keys: telling them from keys that carry meaning, and matching them between two end states."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence, Set
from itertools import combinations
from typing import NamedTuple

from forkyard.core.episodes import Exchange
from forkyard.core.messages import ToolCall
from forkyard.core.records import digest
from forkyard.core.rows import Cell, NewKey, Row, RowChange, sample

MAX_PAIRS = 40_000  # past this, leftover rows are paired in order instead of by likeness
_NUMBER = re.compile(r"\d{4}-\d\d-\d\d(?:[T ][\d:.+-]+)?|(\d+)")  # that is no part of a date


class GeneratedKey(NamedTuple):
    """A generated key, or a reference to one. Its value means nothing outside its own end state."""

    table: str
    value: Cell


class AddedRow(NamedTuple):
    """A row that was added or changed, with `own` set if its key is generated."""

    table: str
    cells: tuple[Cell | GeneratedKey, ...]
    own: GeneratedKey | None


def new_keys(rows: Sequence[Row], column: str, last: Set[int], arguments: object) -> dict[Cell, NewKey]:
    """The keys of the rows that one call inserted into a table. `last` holds numbers that a count may go on from."""
    values = [row[column] for row in rows if row[column] is not None]
    counted = set()
    for number in sorted(value for value in values if isinstance(value, int)):
        if number - 1 in last or number - 1 in counted:
            counted.add(number)
    # An argument that went into another column is not also the key, though it may happen to equal it.
    spare, spelt = Counter(words(arguments)), list(words(values))
    if not spare.keys().isdisjoint(spelt):
        spare -= Counter(words([v for row in rows for c, v in row.items() if c != column]))
    return {
        v: NewKey(value=v, counted=v in counted, given=word in spare) for v, word in zip(values, spelt, strict=True)
    }


def not_given(row: Row, columns: Sequence[str], arguments: object) -> tuple[str, ...]:
    """Which of an inserted row's generated `columns` hold values that did not come with the call."""
    spare = Counter(words(arguments)) - Counter(words([v for c, v in row.items() if c not in columns]))
    return tuple(column for column in columns if row[column] is not None and next(words(row[column])) not in spare)


def words(value: object) -> Iterator[str]:
    """Each plain value inside it, as text that is equal for 7, 7.0 and " 7"."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from words(item)
    else:
        yield str(value).strip().casefold().removesuffix(".0")


def in_doubt(history: Iterable[Exchange]) -> bool:
    """Whether some new key is neither counted nor given, and so may be random, or may be spelt into another column."""
    for change in (change for exchange in history for change in sample(exchange.changes)):
        key = change.new_key
        if key and (not (key.counted or key.given) or (key.counted and any(_echoes(change)))):
            return True
    return False


def without_key(text: Cell, key: Cell) -> str | None:
    """Text that holds this number, with a mark in its place: `INV-0042` is `INV-#` in row 42."""
    if isinstance(text, str) and isinstance(key, int):
        for number in reversed(list(_NUMBER.finditer(text))):
            if number[1] and number[1].lstrip("0") == str(key):
                return f"{text[: number.start()]}#{text[number.end() :]}"
    return None


def _echoes(change: RowChange) -> Iterator[tuple[str, str]]:
    """The columns of a new row that hold its number, each with the rest of its text."""
    key = change.new_key.value if change.new_key else None
    for column, value in (change.after or {}).items():
        rest = without_key(value, key)
        if rest:
            yield column, rest


def varying(history: Iterable[Exchange]) -> set[str]:
    """The tables in which the very same call was seen to make different keys, and as TABLE.COLUMN, the columns that
    then differed by just that number."""
    echoed: dict[tuple[str, str, str], set[frozenset[Cell]]] = defaultdict(set)
    seen: dict[tuple[str, str], set[frozenset[Cell]]] = defaultdict(set)
    for exchange in history:
        call = exchange.action
        if isinstance(call, ToolCall):
            changes = sample(exchange.changes)
            for table in {change.table for change in changes if change.new_key}:
                keys = frozenset(c.new_key.value for c in changes if c.new_key and c.table == table)
                made = digest([call.name, call.arguments])
                seen[table, made].add(keys)
                for change in changes:
                    for column, rest in _echoes(change) if change.table == table else ():
                        echoed[f"{table}.{column}", rest, made].add(keys)
    columns = {column for (column, _, _), outcomes in echoed.items() if _differ(outcomes)}
    tables = {table for (table, _), outcomes in seen.items() if _differ(outcomes)}
    return columns | tables


def _differ(outcomes: Set[frozenset[Cell]]) -> bool:
    return any(a.isdisjoint(b) for a, b in combinations(outcomes, 2))


def match(expected: Sequence[AddedRow], actual: Sequence[AddedRow]) -> tuple[bool, dict[GeneratedKey, GeneratedKey]]:
    """Whether the two are equal but for generated keys, and the best pairing of actual keys with expected ones."""
    sides = [expected, actual]
    labels = _label(sides)
    wanted, got = (Counter(_read(fact, own) for fact in side) for side, own in zip(sides, labels, strict=True))
    free: dict[int, list[AddedRow]] = defaultdict(list)
    for fact in reversed(expected):
        if fact.own:
            free[labels[0][fact.own]].append(fact)
    pairs = {}
    leftover = []
    for fact in actual:
        if not fact.own:
            continue
        twins = free[labels[1][fact.own]]
        if twins:
            pairs[fact.own] = twins.pop().own or fact.own
        else:
            leftover.append(fact)
    taken = set(pairs.values())
    _pair_by_likeness([fact for fact in expected if fact.own and fact.own not in taken], leftover, pairs)
    return wanted == got, pairs


def _label(sides: Sequence[Sequence[AddedRow]]) -> list[dict[GeneratedKey, int]]:
    """Label each key by the rows that it is in, then by their keys' labels, until that tells no more keys apart."""
    labels = [{cell: 0 for fact in side for cell in fact.cells if isinstance(cell, GeneratedKey)} for side in sides]
    distinct = 0
    while True:
        rows: dict[Hashable, int] = {}
        names: dict[Hashable, int] = {}
        for number, side in enumerate(sides):
            places = defaultdict(list)
            for fact in side:
                row = rows.setdefault(_read(fact, labels[number]), len(rows))
                for position, cell in enumerate(fact.cells):
                    if isinstance(cell, GeneratedKey):
                        places[cell].append((row, position))
            labels[number] = {key: names.setdefault(tuple(sorted(seen)), len(names)) for key, seen in places.items()}
        if len(names) == distinct:
            return labels
        distinct = len(names)


def _read(fact: AddedRow, labels: dict[GeneratedKey, int]) -> Hashable:
    return fact.table, *((cell.table, labels[cell]) if isinstance(cell, GeneratedKey) else cell for cell in fact.cells)


def _pair_by_likeness(
    expected: list[AddedRow], actual: list[AddedRow], pairs: dict[GeneratedKey, GeneratedKey]
) -> None:
    """Only the explanation of a failure depends on this: a near miss reads as one wrong row, not two stray ones."""
    for table in dict.fromkeys(fact.table for fact in actual):
        wanted, got = ([fact for fact in side if fact.table == table] for side in (expected, actual))
        candidates = list(zip(wanted, got, strict=False))
        if len(wanted) * len(got) <= MAX_PAIRS:
            candidates = sorted(
                ((a, b) for a in wanted for b in got), key=lambda pair: -_likeness(pair[0], pair[1], pairs)
            )
        taken = set()
        for a, b in candidates:
            if a.own and b.own and a.own not in taken and b.own not in pairs:
                pairs[b.own] = a.own
                taken.add(a.own)


def _likeness(expected: AddedRow, actual: AddedRow, pairs: dict[GeneratedKey, GeneratedKey]) -> int:
    cells = zip(expected.cells, actual.cells, strict=True)
    return sum(b in pairs and pairs[b] == a if isinstance(b, GeneratedKey) else a == b for a, b in cells)
