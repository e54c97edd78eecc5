"""Edits that follow from the rows that each step changed, for a task that has no calls to compare with."""

from collections.abc import Iterator, Sequence

from forkyard.analysis.explain.edits import AtomicEdit, CandidateRepair, closing_index
from forkyard.core.episodes import Difference, Exchange, Observation
from forkyard.core.messages import ToolCall
from forkyard.core.rows import Cell, RowChange
from forkyard.rollout.edited import Move


def author(moves: Sequence[Move], difference: Difference) -> tuple[int, RowChange] | None:
    """The index of the last move that wrote what is wrong with the row, and its change to it."""
    for index in reversed(range(len(moves))):
        recorded = moves[index].recorded
        for change in recorded.changes if recorded else ():
            if change.table == difference.table and _made(change, difference):
                return index, change
    return None


def _made(change: RowChange, difference: Difference) -> bool:
    before, after, actual = change.before or {}, change.after or {}, difference.actual
    if actual is None:
        return not after and difference.expected is not None and _holds(before, difference.key or difference.expected)
    if not _holds(after, {name: value for name, value in difference.key.items() if value is not None} or actual):
        return False
    return not difference.columns or any(before.get(c) != after.get(c) == actual[c] for c in difference.columns)


def _holds(row: dict[str, Cell], cells: dict[str, Cell]) -> bool:
    return bool(row) and all(row[name] == value for name, value in cells.items() if name in row)


def candidates(
    moves: Sequence[Move], differences: Sequence[Difference], examples: Sequence[Exchange], conduct: list[AtomicEdit]
) -> Iterator[CandidateRepair]:
    """`examples` are calls from anywhere in the run, which show how a table is written."""
    missing = [difference for difference in differences if difference.kind == "missing"]
    edits = list(conduct)
    for difference in differences:
        found = author(moves, difference) if difference.kind != "missing" else None
        if not found:
            continue
        index, change = found
        call = moves[index].action
        if not isinstance(call, ToolCall):
            continue
        meant = difference if difference.kind == "wrong" else _meant(difference, missing)
        changes = [
            AtomicEdit("change", index, name=name, value=value)
            for name, value in (_arguments_for(call, change, meant) if meant else {}).items()
            if value != call.arguments[name]
        ]
        edits += changes or [AtomicEdit("drop", index)]
        missing = [one for one in missing if not (changes and one is meant)]
    changed = {edit.index for edit in edits if edit.kind == "change"}
    edits = [edit for edit in dict.fromkeys(edits) if edit.kind != "drop" or edit.index not in changed]
    yield CandidateRepair(edits)
    calls = [made for one in missing if (made := _call_for(one, examples))]
    added = [Exchange(action=call, observation=Observation()) for n, call in enumerate(calls) if call not in calls[:n]]
    end = closing_index(moves)
    yield CandidateRepair([*edits, *(AtomicEdit("add", place=end, order=n, value=one) for n, one in enumerate(added))])


def _meant(extra: Difference, missing: Sequence[Difference]) -> Difference | None:
    """A row that should have had the same done to it."""
    alike = (one for one in missing if (one.table, one.columns) == (extra.table, extra.columns))
    return next((one for one in alike if _same_values(extra, one)), None)


def _same_values(extra: Difference, missing: Difference) -> bool:
    actual, expected = extra.actual or {}, missing.expected or {}
    return bool(actual) == bool(expected) and all(actual[name] == expected[name] for name in extra.columns[:1])


def _arguments_for(call: ToolCall, change: RowChange, wanted: Difference) -> dict[str, object]:
    """The call's arguments, with the wanted row's value wherever one went into a column."""
    written, row = change.after or change.before or {}, wanted.expected or wanted.actual or {}
    arguments = dict(call.arguments)
    for name, value in call.arguments.items():
        columns = [column for column, cell in written.items() if column in row and _same(cell, value)]
        if columns:
            column = max(columns, key=lambda column: (column == name, column in wanted.columns, column in wanted.key))
            arguments[name] = value if _same(row[column], value) else row[column]
    return arguments


def _same(cell: Cell, argument: object) -> bool:
    return cell == argument or str(cell) == str(argument)


def _call_for(missing: Difference, examples: Sequence[Exchange]) -> ToolCall | None:
    """The call of an example that made the likest change, aimed at this row."""
    best, call = 0, None
    for example in examples:
        for change in example.changes:
            shape = bool(change.before), bool(change.after)
            if change.table != missing.table or shape != (bool(missing.actual), bool(missing.expected)):
                continue
            before, after, expected = change.before or {}, change.after or {}, missing.expected or {}
            columns = {name for name in before if before[name] != after.get(name)}
            score = (
                1 + 2 * len(columns & {*missing.columns}) + sum(after.get(c) == expected[c] for c in missing.columns)
            )
            if score > best and isinstance(example.action, ToolCall):
                arguments = _arguments_for(example.action, change, missing)
                best, call = score, ToolCall(name=example.action.name, arguments=arguments)
    return call
