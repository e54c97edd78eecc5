"""Where the marks of a chart go. The templates draw them as SVG."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from forkyard.reporting.blocks import Measured, shifted
from forkyard.scores.statistics import Interval

WIDTH, HEIGHT = 400, 190
_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 388, 10, 154
_MOST = 400  # points of a line


class Point(NamedTuple):
    x: float
    y: float
    note: str
    interval: Interval | None = None


class Tick(NamedTuple):
    at: float
    label: str


class Chart(NamedTuple):
    title: str
    across: str
    lines: dict[str, list[Point]]
    xs: list[Tick]
    ys: list[Tick]
    band: Interval | None
    box: tuple[int, int, int, int] = _LEFT, _RIGHT, _TOP, _BOTTOM
    size: tuple[int, int] = WIDTH, HEIGHT


class Figure(NamedTuple):
    label: str
    text: str
    value: float | None  # None where only its bounds are known
    interval: Interval


class Bar(NamedTuple):
    """A figure with its interval, each in percent of the bar's length."""

    label: str
    text: str
    at: float | None
    low: float
    high: float
    zero: float


def _ticks(low: float, high: float, least: float = 0) -> list[float]:
    """About five round numbers that cover the range."""
    rough = (high - low or abs(high) or 1) / 5
    unit = 10 ** math.floor(math.log10(rough))
    step = max(least, next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough))
    first = math.floor(low / step)
    return [number * step for number in range(first, max(math.ceil(high / step), first + 1) + 1)]


def chart(
    title: str, across: str, lines: Mapping[str, Sequence[Point]], shares: bool = True, band: Interval | None = None
) -> Chart | None:
    """`across` counts in whole numbers. `band` is a range of it to shade."""
    every = [point for line in lines.values() for point in line]
    if not every:
        return None
    first = min(point.x for point in every)
    last = max(point.x for point in every)
    xs = [x for x in _ticks(first, last, least=1) if first <= x <= last] or [first]
    ys = [0, 0.25, 0.5, 0.75, 1] if shares else _ticks(min(p.y for p in every), max(p.y for p in every))

    def right(x: float) -> float:
        return round(_LEFT + 8 + (_RIGHT - _LEFT - 16) * ((x - first) / (last - first) if last > first else 0.5), 1)

    def down(y: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (y - ys[0]) / (ys[-1] - ys[0]), 1)

    def placed(line: Sequence[Point]) -> list[Point]:
        kept = [*line[: -1 : math.ceil(len(line) / _MOST)], line[-1]]
        return [
            Point(right(p.x), down(p.y), p.note, p.interval and (down(p.interval[0]), down(p.interval[1])))
            for p in kept
        ]

    return Chart(
        title,
        across,
        {name: placed(line) for name, line in lines.items() if line},
        [Tick(right(x), f"{x:,.0f}") for x in xs],
        [Tick(down(y), f"{y:.0%}" if shares else f"{y:.4g}") for y in ys],
        band and (right(band[0]), right(band[1])),
    )


def by_k(curve: Sequence[float | None], sign: str) -> list[Point]:
    return [Point(k, value, f"pass{sign}{k}: {value:.1%}") for k, value in enumerate(curve, 1) if value is not None]


def change_of(label: str, shift: Measured) -> Figure:
    return Figure(label, shifted(shift), None if shift.bounds else shift.change, shift.bounds or shift.interval)


def bars(rows: Sequence[Figure]) -> list[Bar]:
    """They share a scale that includes 0."""
    ends = [0, *(end for *_, interval in rows for end in interval)]

    def place(value: float) -> float:
        return round(3 + 94 * (value - min(ends)) / (max(ends) - min(ends) or 1), 1)

    return [
        Bar(label, text, None if value is None else place(value), place(low), place(high), place(0))
        for label, text, value, (low, high) in rows
    ]
