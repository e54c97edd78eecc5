"""Dates and times of day."""

from collections.abc import Iterator
from dataclasses import dataclass

import regex

from forkyard.worlds.words import names
from forkyard.worlds.words.boundaries import ALPHANUMERIC, LETTER, fold, pattern

_YEAR = r"(?P<year>[12]\d{3})"
_MONTH = r"(?P<month>1[0-2]|0?[1-9])"
_DAY = r"(?P<day>3[01]|[12]\d|0?[1-9])"
_ORDINAL = r"(?:st|nd|rd|th|er|º|\.)?"
_NAMES = "|".join(map(regex.escape, sorted(names.months(), key=len, reverse=True)))
_NAME = rf"(?!(?:may|march|mar|mars)\b(?![ ]\d{{4}}))(?P<name>(?i:{_NAMES}))(?!'?{LETTER})"
_START, _END = rf"(?<!{ALPHANUMERIC}[-/_]?|\d[.,:]|\p{{Sc}})", r"(?![.,:]?\d|[ ]?[%\p{Sc}])"
_DATE = pattern(
    rf"""{_START} (?:
          {_YEAR} (?P<mark>[-/.]) {_MONTH} (?P=mark) {_DAY}
        | (?P<first>\d\d?) (?P<mark>[-/.]) (?P<second>\d\d?) (?P=mark) {_YEAR}
        | {_DAY} {_ORDINAL} [ \-]? (?:of[ ]|de[ ])? {_NAME} (?:\.?,? [ \-] (?:de[ ])? {_YEAR})?
        | {_NAME} \.?[ ] (?: {_YEAR} | (?:the[ ])? {_DAY} (?:st|nd|rd|th|-\d\d?)? (?:,?[ ]{_YEAR})? )
          (?!{LETTER}|[ ](?:days|weeks|hours|minutes)\b)
        | (?:{_YEAR} [ ]?[年년][ ]?)? {_MONTH} [ ]?[月월] (?:[ ]?{_DAY} [ ]?[日号號일])?
    ) (?:(?<!\d)|{_END})"""
)
_HOUR, _MINUTE = r"(?P<hour>2[0-4]|[01]?\d)", r"(?P<minute>[0-5]\d)"
_HALF = rf"[ ]?(?P<half>[aApP])\.?[mM](?!{LETTER})"
_TIME = pattern(
    rf"""(?<![\d:\p{{Sc}}]|\d[.,]|(?!T){LETTER}) (?:
          (?P<clock>{_HOUR} : {_MINUTE} (?::(?P<second>[0-5]\d)(?:\.\d+)?)?) (?!:?\d) (?:{_HALF})?
        | {_HOUR} (?:\.{_MINUTE})? (?:{_HALF} | [ ](?:o'clock|Uhr)\b)
        | {_HOUR} h {_MINUTE} (?!\d)
        | (?:(?P<half>午前|午後|上午|下午|오전|오후)[ ]?)? {_HOUR} (?:時(?!間)|시(?!간)|点(?=\d+分|钟))
          (?:[ ]?(?P<minute>[0-5]?\d)[分분])?
    )"""
)


@dataclass(frozen=True)
class Moment:
    """The parts that are written: year, month and day, or a time's seconds from midnight."""

    parts: frozenset[tuple[str, int]]

    def stated_by(self, other: object) -> bool:
        return isinstance(other, Moment) and bool(self.parts) and self.parts <= other.parts


def moments(text: str) -> Iterator[tuple[tuple[int, int], tuple[int, int], Moment]]:
    """Each with its span, and the span that no fact may cut."""
    for date in _DATE.finditer(text):
        yield date.span(), date.span(), _date(date)
    for time in _TIME.finditer(text):
        hour = int(time["hour"])
        if time["half"]:
            hour %= 12
            if time["half"] in ("p", "P", "午後", "下午", "오후"):
                hour += 12
        seconds = hour * 3600 + int(time["minute"] or 0) * 60 + int(time["second"] or 0)
        yield time.span(), time.span("clock" if time["clock"] else 0), Moment(frozenset({("time", seconds)}))


def _date(found: regex.Match[str]) -> Moment:
    parts = {part: int(found[part]) for part in ("year", "month", "day") if found[part]}
    if found["name"]:
        parts["month"] = names.months()[fold(found["name"])]
    if found["first"]:
        day, month = int(found["first"]), int(found["second"])
        if found["mark"] != "." and day != month and max(day, month) <= 12:
            return Moment(frozenset())  # either could be the month
        parts |= {"day": month, "month": day} if month > 12 else {"day": day, "month": month}
    return Moment(frozenset(parts.items()))
