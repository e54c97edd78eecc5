"""Comparing end states that different code wrote, as when a task gives `result` or the agent is an application.

Nothing can then be learnt by playing the solution again, so ids and times are known by their looks.
"""

import re
from collections.abc import Sequence, Set

from forkyard.core.episodes import Difference
from forkyard.core.rows import RowChange, with_new_keys
from forkyard.worlds.database import grader, origins
from forkyard.worlds.database.columns import Columns
from forkyard.worlds.database.played import PlayedCalls, written
from forkyard.worlds.database.tables import Column

_RANDOM = re.compile(r"(?=[0-9a-f]*[a-f])[0-9a-f]{8}|(?=[a-z0-9]*\d)(?=[a-z0-9]*[a-z])[a-z0-9]{12}|[0-9a-f]{12}", re.I)


def differences(
    expected: Sequence[RowChange],
    attempt: PlayedCalls,
    steps: Sequence[RowChange],
    columns: Columns,
    varying: Set[str],
    now: float,
) -> list[Difference]:
    """`steps` are the attempt's changes before they were folded."""
    keys = [(change.table, change.new_key) for change in with_new_keys(attempt.changes) if change.new_key]
    made_up = {table for table, key in keys if not key.given and _RANDOM.search(str(key.value))}
    stamps = {column for column in columns.stamps if not origins.is_given(attempt, column)}
    for column in {(change.table, name) for change in steps for name in change.stamped}:
        wanted = written(expected, column)
        if _all_stamped(attempt.changes, steps, column) and all(origins.is_about(v, now - 1, now + 1) for v in wanted):
            stamps.add(column)
    return grader.differences(expected, attempt.changes, columns.relaxed(stamps, {}), {*varying, *made_up})


def _all_stamped(net: Sequence[RowChange], steps: Sequence[RowChange], column: Column) -> bool:
    stamped = written([change for change in steps if column[1] in change.stamped], column)
    return set(written(net, column)) <= set(stamped)
