"""The parts of cells that chance fills, learnt from two plays of the same calls."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import takewhile

from forkyard.core.episodes import Difference
from forkyard.core.rows import Cell, Row
from forkyard.worlds.database.tables import Column

_BREAKS = r"""\s"',;{}\[\]()<>"""
# A date stays apart from its time, since an agent may choose the day on which a real clock's hour falls.
_WORD = re.compile(rf"\d{{4}}-\d\d-\d\dT|[^{_BREAKS}]+|.", re.DOTALL)
ANY = "*"


@dataclass
class RandomParts:
    """The parts of one column's values that are not graded.

    Only the words that differed are left open, so the rest of a text or of JSON is still graded.
    """

    patterns: dict[str, re.Pattern[str]] = field(default_factory=dict)  # by how they are shown
    numbers: bool = False
    steady: set[Cell] = field(default_factory=set)  # values that were the same in both plays

    def learn(self, one: Cell, other: Cell) -> None:
        if not (isinstance(one, str) and isinstance(other, str)):
            self.numbers = True
            return
        words, others = _WORD.findall(one), _WORD.findall(other)
        if len(words) == len(others):
            parts = [(a, re.escape(a)) if a == b else _open(a, b) for a, b in zip(words, others, strict=True)]
        else:
            parts = []
            for kind, start, end, _, _ in SequenceMatcher(None, words, others).get_opcodes():
                text = "".join(words[start:end])
                parts.append((text, re.escape(text)) if kind == "equal" else (ANY, "(.*?)"))
        shown, pattern = map("".join, zip(*parts, strict=True))
        self.patterns[shown] = re.compile(pattern, re.DOTALL)

    def split(self, value: Cell) -> tuple[Cell, Sequence[Cell]]:
        """What is graded of a value, and the parts that are left open."""
        if value is None or value in self.steady:
            return value, ()
        if not isinstance(value, str):
            return (ANY, [value]) if self.numbers else (value, ())
        for shown in sorted(self.patterns, key=len, reverse=True):
            found = self.patterns[shown].fullmatch(value)
            if found:
                return shown, found.groups()
        return value, ()


def _open(one: str, other: str) -> tuple[str, str]:
    """A word that differed, as it is shown and as a pattern. A link's other fields stay as they are."""
    start = re.sub(r"[^=]*$", "", _shared_start(one, other))
    end = re.sub(r"^[^&]*", "", _shared_start(one[::-1], other[::-1])[::-1])
    return f"{start}{ANY}{end}", f"{re.escape(start)}([^{_BREAKS}]+){re.escape(end)}"


def _shared_start(one: str, other: str) -> str:
    return "".join(a for a, _ in takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False)))


def learn(differences: Sequence[Difference], keys: Set[Cell], into: dict[Column, RandomParts]) -> None:
    """Add what differs between two plays. `keys` are those of new rows, which the grader follows by itself."""
    for table, one, other in _pairs(differences):
        for column in one:
            a, b = one[column], other[column]
            if a != b and None not in (a, b) and not (a in keys and b in keys):
                into.setdefault((table, column), RandomParts()).learn(a, b)


def _pairs(differences: Iterable[Difference]) -> Iterator[tuple[str, Row, Row]]:
    """A row whose key has a part that chance fills shows as one that is missing and one that is extra."""
    lacking: dict[str, list[Row]] = defaultdict(list)
    surplus: dict[str, list[Row]] = defaultdict(list)
    for one in differences:
        if one.kind == "wrong" and one.expected and one.actual:
            yield one.table, one.expected, one.actual
        elif one.kind == "missing" and one.expected and not one.actual:
            lacking[one.table].append(one.expected)
        elif one.kind == "extra" and one.actual and not one.expected:
            surplus[one.table].append(one.actual)
    for table, rows in lacking.items():
        cells = {cell for other in surplus[table] for cell in other.items()}
        for row in rows[: len(surplus[table])]:
            most = sum(cell in cells for cell in row.items())
            yield table, row, surplus[table].pop(_likest(row, surplus[table], most))


def _likest(row: Row, others: Sequence[Row], most: int) -> int:
    """None shares more than `most` cells with it. Two plays write in one order, so the first usually does."""
    likeness = []
    for other in others:
        likeness.append(len(row.items() & other.items()))
        if likeness[-1] == most:
            break
    return likeness.index(max(likeness))
