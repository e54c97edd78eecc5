"""Comparing two sets of row changes. It reads no database, so it costs the same at any size."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from functools import reduce
from itertools import islice
from typing import Literal, NamedTuple

from forkyard.core.episodes import Difference
from forkyard.core.rows import (
    MANY_ROWS,
    Cell,
    Changes,
    Row,
    RowChange,
    blocks_of,
    compact,
    from_blocks,
    growth_of,
    sample,
    tables_of,
)
from forkyard.worlds.database import partition
from forkyard.worlds.database.columns import Columns
from forkyard.worlds.database.keys import MAX_PAIRS, AddedRow, GeneratedKey, match, without_key

Cells = dict[str, Cell | GeneratedKey]
Kind = Literal["missing", "extra", "wrong"]
MOST_DIFFERENCES = 100  # that are listed, where the changed rows are many


class NetRows(NamedTuple):
    """The rows that are gone and the rows that are new, as graded. An update is one of each."""

    removed: list[tuple[str, Cells]]
    added: list[tuple[str, Cells]]


def net_changes(steps: Iterable[Sequence[RowChange]]) -> Changes:
    """Each row's first state and last state, however many steps lay between."""
    writes = [step for step in steps if step]
    if any(len(step) > MANY_ROWS for step in writes):
        return compact(reduce(_net_of_many, writes))
    return tuple(_net_of_few(writes))


def _net_of_many(earlier: Sequence[RowChange], later: Sequence[RowChange]) -> Changes:
    sides = list(blocks_of(earlier)), list(blocks_of(later))
    shared = set(tables_of(earlier)).intersection(block.table for block in sides[1] if block.growth < block.count)
    blocks = [block for side in sides for block in side if block.table not in shared]
    for part in partition.chains(*([block for block in side if block.table in shared] for side in sides)):
        blocks += blocks_of(_net_of_few(part))
    return from_blocks(blocks)


def _net_of_few(writes: Sequence[Sequence[RowChange]]) -> list[RowChange]:
    if len(writes) == 1:
        return sorted(writes[0], key=lambda change: change.after is not None)
    live: dict[Hashable, list[RowChange]] = defaultdict(list)
    deleted = []
    for step in writes:
        # All rows leave before any arrives: within a step, two rows may swap values.
        earlier = []
        for change in step:
            known = live.get((change.table, *change.before.values())) if change.before else None
            earlier.append(known.pop() if known else RowChange(table=change.table, before=change.before))
        for first, change in zip(earlier, step, strict=True):
            if change.after is not None:
                made = change.made or tuple(c for c in first.made if first.after and first.after[c] == change.after[c])
                key = change.new_key or first.new_key
                stamped = tuple(dict.fromkeys([*first.stamped, *change.stamped]))
                net = first.model_copy(update={"after": change.after, "new_key": key, "made": made, "stamped": stamped})
                live[change.table, *change.after.values()].append(net)
            elif first.before is not None:
                deleted.append(RowChange(table=change.table, before=first.before))
    return [*deleted, *(change for changes in live.values() for change in changes)]


def surely_matter(changes: Sequence[RowChange], columns: Columns) -> bool:
    """Whether a glance shows that these net changes are not graded the same as none."""
    for change in sample(changes):
        table, before, after = change.table, change.before, change.after
        if before and after:
            was, now = columns.graded(table, before, before), columns.graded(table, after, before)
            key = [was[column] for column in columns.tables[table].key]
            if was != now and key and None not in key and key == [now[column] for column in columns.tables[table].key]:
                return True
    return any(growth_of(changes).values())


def differences(
    expected: Sequence[RowChange], actual: Sequence[RowChange], columns: Columns, varying: Set[str]
) -> list[Difference]:
    """Empty if and only if both lead to the same graded state, give or take generated keys.

    `varying` names the tables in which one call was seen to make different keys, and the columns spelt from those.
    """
    if max(len(expected), len(actual)) <= MANY_ROWS:
        return list(_differences(expected, actual, columns, varying))
    if expected == actual:
        return []
    with suppress(partition.Indivisible):
        for part in partition.comparable_parts(list(blocks_of(expected)), list(blocks_of(actual)), columns):
            found = list(islice(_differences(*part, columns, varying), MOST_DIFFERENCES))
            if found:
                return found
        return []
    return list(islice(_differences(list(expected), list(actual), columns, varying), MOST_DIFFERENCES))


def every_difference(
    one: Sequence[RowChange], other: Sequence[RowChange], columns: Columns, varying: Set[str]
) -> list[Difference]:
    """Between two plays of the same calls. In parts, a row with a random cell might not meet its counterpart."""
    if max(len(one), len(other)) > MANY_ROWS:
        one, other = partition.unshared(list(blocks_of(one)), list(blocks_of(other)))
    return list(_differences(one, other, columns, varying))


def _differences(
    expected: Sequence[RowChange], actual: Sequence[RowChange], columns: Columns, varying: Set[str]
) -> Iterable[Difference]:
    want, got = _net(expected, columns, set()), _net(actual, columns, set())
    generated = _generated([*expected, *actual], columns, varying)
    hidden = any((table, columns.tables[table].own_key) in columns.ignore for table in generated)
    if not hidden and all(_count(a) == _count(b) for a, b in zip(want, got, strict=True)):
        return []
    if not (generated or varying):  # so there are no keys to match
        return _explain(want, got, {}, columns)
    # A column that seemed to be spelt from its row's key may only have kept step with it.
    for spelt in dict.fromkeys([frozenset[str](), frozenset(varying - columns.tables.keys())]):
        want, got = _net(expected, columns, generated, spelt), _net(actual, columns, generated, spelt)
        same, pairs = match(_facts(want, columns), _facts(got, columns))
        if same and _count(want.removed) == _count(got.removed):
            return []
    return _explain(want, got, pairs, columns)


def _generated(changes: Sequence[RowChange], columns: Columns, varying: Set[str]) -> set[str]:
    """The tables whose new keys mean nothing. Without evidence of that, a key is compared like any other value."""
    keys = defaultdict(list)
    for change in changes:
        if change.new_key:
            keys[change.table].append(change.new_key)
    found = set()
    for table, new in keys.items():
        column = table, columns.tables[table].own_key
        counted = all(key.counted for key in new) and not all(key.given for key in new)
        if column in columns.ignore or (column not in columns.natural_keys and (counted or table in varying)):
            found.add(table)
    return found


def _net(changes: Sequence[RowChange], columns: Columns, generated: set[str], spelt: Set[str] = frozenset()) -> NetRows:
    """The changes as they are graded: generated keys stand for their rows, and what cancels out is gone."""

    def identity(table: str, row: Row) -> Hashable:
        return table, *(row[column] for column in columns.tables[table].key)

    # A row that was deleted and then written again under its old key is an update.
    originals = {identity(c.table, c.before): c.before for c in changes if c.before and columns.tables[c.table].key}
    new = [c for c in changes if c.new_key and c.table in generated]
    unknowns = {(c.table, c.new_key.value): GeneratedKey(c.table, c.new_key.value) for c in new if c.new_key}
    # Made-up text is distinctive enough to follow into columns that declare no foreign key.
    distinctive: dict[Cell, GeneratedKey] = {
        key.value: key for key in unknowns.values() if isinstance(key.value, str) and len(key.value) > 3
    }

    # An invoice number from a sequence is as arbitrary as a key, and stands for its row wherever it is referred to.
    aliases: dict[Hashable, Cell | GeneratedKey] = {}
    for change in changes:
        own = change.new_key and unknowns.get((change.table, change.new_key.value))
        made = (*change.made, *_derived(change, columns, bool(own), spelt))
        for column in made:
            if change.after and (change.table, column) not in columns.natural_keys:
                key = [change.after[c] for c in columns.tables[change.table].key if c not in made]
                aliases[change.table, column, change.after[column]] = own or f"generated for {key}"
                code = change.after[column]
                if own and len(without_key(code, own.value) or "") > 2:
                    distinctive.setdefault(code, own)

    def follow(table: str, row: Row, graded: Row, made: Sequence[str]) -> Cells:
        cells: Cells = {}
        for column, value in row.items():
            source, key = columns.source(table, column)
            unknown = unknowns.get((source, value)) if key == columns.tables[source].own_key else None
            alias = aliases.get((source, key, value)) if column in made or (source, key) != (table, column) else None
            # Even an ignored key ties its row to those that refer to it.
            counts = (table, column) not in columns.ignore or column == columns.tables[table].own_key
            cells[column] = (counts and (unknown or alias or distinctive.get(value))) or graded[column]
            if counts and alias and column in made and f"{table}.{column}" in spelt:
                cells[column] = without_key(value, row.get(columns.tables[table].own_key or "")) or alias
        for column, sources in columns.tables[table].computed.items():
            if (table, column) not in columns.ignore | columns.natural_keys:
                cells[column] = next((cells[c] for c in sources if isinstance(cells[c], GeneratedKey)), cells[column])
        return cells

    removed: list[tuple[str, Cells]] = []
    added: list[tuple[str, Cells]] = []
    for change in changes:
        table = change.table
        before = change.before
        after = change.after
        if before:
            removed.append((table, {**columns.graded(table, before, before)}))
        if after:
            fresh = change.new_key is not None and table in generated
            original = None if fresh else before or originals.get(identity(table, after))
            made = (*change.made, *_derived(change, columns, fresh, spelt))
            added.append((table, follow(table, after, columns.graded(table, after, original), made)))
    return NetRows(_without(removed, added), _without(added, removed))


def _derived(change: RowChange, columns: Columns, is_generated: bool, spelt: Set[str]) -> list[str]:
    """The columns of a new row that come of its generated key, or of another value that was made for it."""
    table = columns.tables[change.table]
    row = change.after or {}
    arbitrary = {*change.made, table.own_key} if is_generated else {*change.made}
    derived = [column for column, sources in table.computed.items() if arbitrary.intersection(sources)]
    if is_generated and table.own_key:
        found = [c for c in row if f"{table.name}.{c}" in spelt and c not in table.references]
        derived += [column for column in found if without_key(row[column], row[table.own_key])]
    return derived


def _count(rows: Iterable[tuple[str, Cells]]) -> Counter[Hashable]:
    return Counter((table, *cells.values()) for table, cells in rows)


def _without(rows: list[tuple[str, Cells]], others: list[tuple[str, Cells]]) -> list[tuple[str, Cells]]:
    spare = _count(others)
    kept = []
    for table, cells in rows:
        identity = (table, *cells.values())
        if spare[identity]:
            spare[identity] -= 1
        else:
            kept.append((table, cells))
    return kept


def _facts(net: NetRows, columns: Columns) -> list[AddedRow]:
    facts = []
    for table, cells in net.added:
        own = cells.get(columns.tables[table].own_key or "")
        facts.append(AddedRow(table, tuple(cells.values()), own if isinstance(own, GeneratedKey) else None))
    return facts


def _explain(
    want: NetRows, got: NetRows, pairs: Mapping[GeneratedKey, GeneratedKey], columns: Columns
) -> Iterator[Difference]:
    def renamed(cell: Cell | GeneratedKey) -> Cell | GeneratedKey:
        return pairs.get(cell, GeneratedKey("", cell.value)) if isinstance(cell, GeneratedKey) else cell

    got = NetRows(got.removed, [(table, {c: renamed(v) for c, v in cells.items()}) for table, cells in got.added])
    # For each key: the rows that the solution removed and added, then those that the agent removed and added.
    groups: dict[tuple[str, Hashable], list[list[Cells]]] = defaultdict(lambda: [[], [], [], []])
    for slot, rows in enumerate([*want, *got]):
        for table, cells in rows:
            key = tuple(cells[column] for column in columns.tables[table].key)
            groups[table, key if key and None not in key else (None, *cells.values())][slot].append(cells)
    keyless: dict[str, list[_Mismatch]] = defaultdict(list)
    for (table, _), (want_old, want_new, got_old, got_new) in groups.items():
        while want_old or want_new or got_old or got_new:
            wanted = _take(want_old), _take(want_new)
            done = _take(got_old), _take(got_new)
            if wanted == done:
                continue
            if done == (None, None):  # the row is still as the solution found it
                mismatch = _Mismatch("missing", expected=wanted[1], actual=wanted[0])
            elif wanted == (None, None):  # it should be as the agent found it
                mismatch = _Mismatch("extra", expected=done[0], actual=done[1])
            else:
                mismatch = _Mismatch("wrong", expected=wanted[1], actual=done[1])
            if columns.tables[table].key:
                yield mismatch.described(table, columns)
            else:
                keyless[table].append(mismatch)
    for table, mismatches in keyless.items():
        yield from (mismatch.described(table, columns) for mismatch in _near_misses(mismatches))


def _take(rows: list[Cells]) -> Cells | None:
    return rows.pop() if rows else None


class _Mismatch(NamedTuple):
    kind: Kind
    expected: Cells | None
    actual: Cells | None

    def described(self, table: str, columns: Columns) -> Difference:
        kind, expected, actual = self
        row = _plain(table, expected or actual, columns) or {}
        return Difference(
            kind=kind,
            table=table,
            key={column: row[column] for column in columns.tables[table].key if column in row},
            columns=tuple(k for k in expected if expected[k] != actual[k]) if expected and actual else (),
            expected=_plain(table, expected, columns),
            actual=_plain(table, actual, columns),
        )


def _near_misses(mismatches: list[_Mismatch]) -> list[_Mismatch]:
    """With no key to go by, a row that is lacking and the surplus row most like it read as one row with wrong cells."""
    lacking = {n: one.expected for n, one in enumerate(mismatches) if one.expected and not one.actual}
    surplus = {n: one.actual for n, one in enumerate(mismatches) if one.actual and not one.expected}
    if len(lacking) * len(surplus) > MAX_PAIRS:
        return mismatches
    alike = {(a, b): len(lacking[a].items() & surplus[b].items()) for a in lacking for b in surplus}
    left = dict(enumerate(mismatches))
    joined = []
    for a, b in sorted(alike, key=lambda pair: -alike[pair]):
        kinds = mismatches[a].kind, mismatches[b].kind
        if a in left and b in left and kinds != ("extra", "missing"):  # that is one row deleted in place of another
            del left[a], left[b]
            joined.append(_Mismatch(kinds[0] if kinds[0] == kinds[1] else "wrong", lacking[a], surplus[b]))
    return [*joined, *left.values()]


def _plain(table: str, cells: Cells | None, columns: Columns) -> Row | None:
    if cells is None:
        return None
    shown = {column: cell for column, cell in cells.items() if (table, column) not in columns.ignore}
    return {column: cell.value if isinstance(cell, GeneratedKey) else cell for column, cell in shown.items()}
