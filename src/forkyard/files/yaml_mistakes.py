"""Unquoted text that is valid YAML, but does not read as its author meant."""

import re
from collections.abc import Sequence
from typing import Any

BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
NULLS = ("", "~", "null", "Null", "NULL")
NO_BREAK = "the file has a no-break space where an ordinary one belongs"
_HASH_WORD = re.compile(r"\s*(#+[^\s#]\w{0,40})")
_NOT_BLANK = re.compile(r"\S")
_NUMBER_OR_TIME = re.compile(r"[+-]?(\.?\d[\d_.:eETZ+-]*|0x[\da-fA-F]+|\.inf)")


class MistakeFinder:
    """Looks at what stands around a value in one file."""

    def __init__(self, text: str) -> None:
        self.lines = [*re.split("[\n\x85\u2028\u2029]", text), ""]  # as the parser counts them
        self.near_hash_word = _lines_near_hash_word(self.lines)

    def mistake(self, scalar: Any, key: str, indent: int) -> str | None:
        """What is wrong with an unquoted scalar, which stands under `key` in a collection indented by `indent`."""
        text = scalar.value
        start = scalar.start_mark
        end = scalar.end_mark
        if "\xa0" in text and re.match(r"\w+:\xa0", text) and not self.lines[start.line][: start.column].strip():
            return NO_BREAK
        if end.line in self.near_hash_word and _could_go_on(text):
            dropped = self._dropped_word(text, end.line, end.column, indent)
            if dropped:
                advice = "put the text in quotes, or a space after the # of a comment"
                return f"YAML drops {dropped} and what follows as a comment; {advice}"
        if key == "says":
            rest = self.lines[end.line][end.column : end.column + 5]
            if re.match(r",\d{3}(?!\d)", rest) and re.search(r"(?<![\d.])\d{1,3}$", text):
                return f"the comma splits {text}{rest[:4]} into two items; put the number in quotes"
        return None

    def _dropped_word(self, text: str, line: int, column: int, indent: int) -> str | None:
        """A `#word` where the text could go on: later in its line, or indented under it."""
        found = _HASH_WORD.match(self.lines[line], column)
        if found:
            return found[1]
        if not text or _NOT_BLANK.search(self.lines[line], column):
            return None
        below = (self.lines[n] for n in range(line + 1, len(self.lines)))
        found = _HASH_WORD.match(next(filter(_NOT_BLANK.search, below), ""))
        return found[1] if found and found.start(1) > indent else None


def _lines_near_hash_word(lines: Sequence[str]) -> set[int]:
    """The lines with a #, and the last line with text above each. Only those need a closer look."""
    found: set[int] = set()
    previous = 0
    for number, line in enumerate(lines):
        if "#" in line:
            found.update((previous, number))
        if line.strip():
            previous = number
    return found


def _could_go_on(text: str) -> bool:
    """A number, a time, a boolean or a null is complete, so what follows it is meant as a comment."""
    return not text or not (text.lower() in BOOLEANS or text in NULLS or _NUMBER_OR_TIME.fullmatch(text))
