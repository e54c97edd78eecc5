"""The parts of a value that give it away by themselves."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from forkyard.worlds.database.starting import personal

_COUNTRY = r"(?:[17]|2[07]|3[0-469]|4[013-9]|5[1-8]|6[0-6]|8[1246]|9[0-58]|[2-9]\d\d)"
DIALLED_FIRST = re.compile(rf"0|06|8|(?:00|011)?{_COUNTRY}0?")
_PHONE = re.compile(r"(?<![\w+])\+?\(?\d(?:(?:[ ().\u2010-\u2015\xa0-]{0,3}|/)\d){6,16}(?!\d)")
_STREET = "street|st|road|rd|lane|ln|avenue|ave|drive|dr|boulevard|blvd|way|court|ct|place|pl|terrace|close|square"
_UNIT = r"(?:#|\b(?:apt|apartment|flat|suite|ste|unit|floor|room|building)\b\.?) ?#?\w+|\b\w+ floor\b"
_LINE = re.compile(
    rf"{_UNIT}|(?P<street>\d[\w/-]* (?:[\w.'\u2019-]+ ){{1,4}}?(?:{_STREET})\b)|(?P<other>\w(?:(?!{_UNIT})[^,;\n])*)"
)


class Part(NamedTuple):
    """Where it stands in the casefolded value."""

    start: int
    end: int
    text: str
    phone: bool


def parts_of(value: str, kind: str | None) -> list[Part]:
    text = value.casefold()
    return list(_national_numbers(text, kind == personal.PHONE)) or list(_streets(text, kind == personal.ADDRESS))


def _national_numbers(text: str, expected: bool) -> Iterator[Part]:
    """The digits that every way of writing a phone number has: those after the country code and the trunk 0."""
    for number in _PHONE.finditer(text):
        plus = number[0].startswith("+")
        if not expected and (not plus or re.fullmatch(r"\+\d+\.\d+", number[0])):
            continue
        places = [number.start() + digit.start() for digit in re.finditer(r"\d", number[0])]
        digits = "".join(text[place] for place in places)
        abroad = plus or digits.startswith("00") or (len(digits) > 10 and not digits.startswith("0"))
        national = re.sub(rf"^(?:00)?{_COUNTRY}" if abroad else "^", "", digits).lstrip("0")
        if len(national) >= 7:
            yield Part(places[-len(national)], number.end(), national, True)


def _streets(text: str, expected: bool) -> Iterator[Part]:
    """The lines of an address that have a name and a number."""
    for line in _LINE.finditer(text) if expected or text[:1].isdigit() else ():
        other = line["other"] if expected else None
        if line["street"] or (other and re.search(r"\d", other) and re.search(r"[^\W\d_]{4}", other)):
            street = line[0].rstrip()
            yield Part(line.start(), line.start() + len(street), street, False)
