"""The blocks that a result is shown in, and the ways of writing a figure."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol, Self

from forkyard.core.text import encodable
from forkyard.scores.statistics import Interval

ROWS = 10
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]")


class Heading(NamedTuple):
    text: str


class Code(NamedTuple):
    text: str


class Notice(str):
    """A paragraph that changes how the figures must be read. Only the viewer makes more of it than its text."""

    is_notice = True


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    limit: int | None = None  # of the rows on a terminal and in Markdown


Block = str | Heading | Code | Table


class Measured(Protocol):
    @property
    def change(self) -> float: ...
    @property
    def interval(self) -> Interval: ...
    @property
    def bounds(self) -> Interval | None: ...


class RunLink(str):
    """A cell that names a run or one of its tasks. Only the viewer makes more of it than its text."""

    run: str
    task: str | None

    def __new__(cls, text: str, run: str, task: str | None = None) -> Self:
        link = super().__new__(cls, text)
        link.run, link.task = run, task
        return link


def table(header: Sequence[str], rows: Sequence[Sequence[str]], limit: int | None = 50) -> list[Block]:
    return [Table(header, rows, limit)] if rows else []


def section(title: str, header: Sequence[str], rows: Sequence[Sequence[str]], limit: int | None = ROWS) -> list[Block]:
    return [Heading(title), Table(header, rows, limit)] if rows else []


def unfinished(complete: bool) -> list[Block]:
    return [] if complete else ["It is incomplete; the same --out goes on."]


def cost(value: float | None) -> list[Block]:
    return [] if value is None else [f"Cost: {dollars(value)}"]


def abridged(blocks: Iterable[Block]) -> Iterator[Block]:
    for block in blocks:
        if isinstance(block, Table) and block.limit and len(block.rows) > block.limit:
            yield Table(block.header, block.rows[: block.limit])
            yield f"{len(block.rows) - block.limit} more are in --json."
        else:
            yield block


def printable(text: str) -> str:
    """Control characters, spelt out: they could drive a terminal or reorder a line, and XML cannot hold them."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], encodable(text))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def share(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.1%}"


def counted(rate: float | None, passed: int, graded: int) -> str:
    return f"{share(rate)} ({passed:,} of {graded:,})" if graded else share(rate)


def span(interval: Interval | None) -> str:
    return f"{interval[0]:.1%} to {interval[1]:.1%}" if interval else "n/a"


def points(change: float, interval: Interval) -> str:
    return f"{100 * change:+.1f} points ({100 * interval[0]:+.1f} to {100 * interval[1]:+.1f})"


def shifted(shift: Measured) -> str:
    """Where attempts lack a verdict, the change over the others means nothing, and only its bounds are told."""
    if shift.bounds:
        return f"between {100 * shift.bounds[0]:+.1f} and {100 * shift.bounds[1]:+.1f} points (incomplete)"
    return points(shift.change, shift.interval)


def some(names: Sequence[str]) -> str:
    return ", ".join(names[:ROWS]) + (f" and {len(names) - ROWS} more" if len(names) > ROWS else "")


def dollars(value: float | None) -> str:
    if value is None:
        return "n/a"
    return f"${value:,.2f}" if value >= 1 else f"${value:.4f}"
