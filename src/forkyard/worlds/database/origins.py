"""Whether a value that no seed fixes, such as a real clock's, may also hold something that the agent chose."""

import re
from contextlib import suppress
from datetime import UTC, datetime

from forkyard.core.rows import Cell
from forkyard.worlds.database import keys
from forkyard.worlds.database.played import PlayedCall, PlayedCalls
from forkyard.worlds.database.tables import Column

_UUID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-[47][0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}", re.I)
_SLACK = 30  # seconds between reading the clock and answering


def is_uuid(value: Cell) -> bool:
    """With or without a label, as in REF-..."""
    return isinstance(value, str) and bool(_UUID.fullmatch(re.sub(r"^[A-Za-z]+[-_](?=.{36}$)", "", value)))


def is_innocent(made: PlayedCall, attempt: PlayedCalls, solution: PlayedCalls, column: Column) -> bool | None:
    """True if the call left nothing of its own in this column, False if it did, and None if that cannot be told."""
    place = solution.counterpart(made, column)
    if place is None:
        return False
    right = solution.calls[place]
    if not (right.words - made.words and _unaccounted(made, right, attempt, column)):
        return True
    ours, theirs = (_offsets(one, column) for one in (made, right))
    return all(any(abs(a - b) < _SLACK for b in theirs) for a in ours) if ours and theirs else None


def is_given(played: PlayedCalls, column: Column) -> bool:
    """Whether a call's arguments hold a value of this column, or the start of one, such as its day."""
    given = " ".join(word for made in played.calls for word in made.words)
    values = (word[:10] for made in played.calls for word in keys.words(made.wrote(column)))
    return any(re.search(rf"(?<!\w){re.escape(value)}(?!\d)", given) for value in values)


def _unaccounted(made: PlayedCall, right: PlayedCall, attempt: PlayedCalls, column: Column) -> set[str]:
    """Its arguments that the solution lacks, that are in no other cell, and that no tool handed out as an id."""
    rows = [(change.table, change.after or {}) for change in made.exchange.changes]
    cells = [value for table, row in rows for name, value in row.items() if (table, name) != column]
    heard = " ".join(one.exchange.observation.text for one in attempt.calls[: attempt.calls.index(made)]).casefold()
    words = set(made.words - right.words).difference(keys.words(cells))
    return {word for word in words if len(word) < 8 or word not in heard}


def _offsets(made: PlayedCall, column: Column) -> list[float]:
    """Seconds from the call to each time that it wrote. Empty unless all of its values are times."""
    times = [_seconds(value) for value in made.wrote(column)]
    return [] if None in times else [time - made.at for time in times if time]


def is_about(value: Cell, earliest: float, latest: float) -> bool:
    """Whether it is a time in this span, or the date of one."""
    days = {
        datetime.fromtimestamp(time, UTC).date().isoformat() for time in (earliest, latest, (earliest + latest) / 2)
    }
    return value in days or earliest <= (_seconds(value) or 0) <= latest


def _seconds(value: Cell) -> float | None:
    text = str(value)
    with suppress(ValueError):
        if ":" in text:
            moment = datetime.fromisoformat(text)
            return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
        for per_second in (1, 1e3, 1e6, 1e9):
            seconds = float(text) / per_second
            if 1e9 <= seconds < 1e11:
                return seconds
    return None
