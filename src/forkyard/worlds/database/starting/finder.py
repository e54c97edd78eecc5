"""Finding masked values in other text, however they are written there."""

import html
import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from forkyard.worlds.database.starting.masks import MIDNIGHT, MOMENT
from forkyard.worlds.database.starting.parts import DIALLED_FIRST

# English words. Those with a capital are also names.
_LISTED = (Path(__file__).parent / "common.txt").read_text(encoding="utf-8").split()
_NAMES, _PLAIN = {word.lower() for word in _LISTED if word.istitle()}, {word for word in _LISTED if word.islower()}

_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uff66-\uff9f"
_LETTER = rf"(?:[^\W\d_\u02bc{_UNSPACED}]|[\u0300-\u036f\u0900-\u0963\u0980-\u0dff])"
_TOKEN = re.compile(rf"\d+|[{_UNSPACED}]|{_LETTER}(?:(?!(?<=[a-z])[A-Z]){_LETTER})*")
_ESCAPE = re.compile(r"%25(?:20|2[Bb]|40)|(?:%[0-9A-Fa-f]{2})+|\\u[0-9A-Fa-f]{4}|\\[nrt]|&#?\w{2,8};|[\udca0-\udcff]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
_VERB = re.compile(r"(?:^|(?<=[.!?] )|(?<=\n))\w+ (?:I|you|we|they|he|she|it|be|not|as|a|an|the|this|that|all)\b")
_TYPESET = str.maketrans("\u2018\u2019\u02bc\u00b4\u2010\u2011\u2012\u2013", "'" * 4 + "-" * 4)
_MONTHS = ("march", "april", "may", "june", "august")


class Rarity(IntEnum):
    """How likely it is that an equal value elsewhere is a copy."""

    TRIVIAL = 0  # 42, M
    PLAIN = 1  # unknown, N/A
    COMMON = 2  # Will, Li, and one word of a full name
    NUMBER = 3  # 10115, 1990-01-04
    RARE = 4


class MaskedValue(NamedTuple):
    text: str
    rarity: Rarity
    personal: bool  # it identifies someone, so it cannot be a part of SQL
    phone: bool = False  # a national number, which may follow a country code or a trunk prefix


class Occurrence(NamedTuple):
    start: int
    end: int
    spelling: str  # with escapes undone
    known: MaskedValue


def split(text: str) -> tuple[str, str, str]:
    """The punctuation before a value, its core, and the punctuation after it."""
    tokens = [token.span() for token in _TOKEN.finditer(text)] or [(0, 0)]
    return text[: tokens[0][0]], text[tokens[0][0] : tokens[-1][1]], text[tokens[-1][1] :]


def fold(text: str) -> str:
    """Without letter case or accents, and with plain apostrophes and hyphens."""
    if text.isascii():
        return text.lower()
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text.translate(_TYPESET).casefold())).lower()


def cell_key(text: str) -> str:
    """What a whole value is known by: folded, and the day for its midnight."""
    folded = fold(text.strip())
    return folded[:10] if MIDNIGHT.fullmatch(folded) else folded


def tokens(text: str) -> list[str]:
    return [fold(token) for token in _TOKEN.findall(text)]


def is_figure(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text) or MOMENT.fullmatch(text.lower()))


def rarity(text: str) -> Rarity:
    words = tokens(text)
    letters = "".join(words)
    if MOMENT.fullmatch(text.lower()):
        return Rarity.NUMBER
    if letters.isdigit():
        if text.count(".") == 3:  # a network address
            return Rarity.RARE
        if len(letters) < 5 or (letters.endswith("000") and _NUMBER.fullmatch(text) and len(letters) < 10):
            return Rarity.TRIVIAL
        return Rarity.NUMBER if len(letters) < 7 else Rarity.RARE
    width = sum(2 if unicodedata.east_asian_width(char) == "W" else 1 for char in "".join(_TOKEN.findall(text)))
    if width < 2:
        return Rarity.TRIVIAL
    if "@" not in text and (letters in _PLAIN or _PLAIN.issuperset(words)):
        return Rarity.PLAIN
    return Rarity.COMMON if width < 3 or letters in _NAMES else Rarity.RARE


def is_listed(word: str) -> bool:
    return fold(word) in _NAMES or fold(word) in _PLAIN


def is_only_a_name(word: str) -> bool:
    return len(word) > 3 and not is_listed(word)


class Finder:
    """Matches whole runs of letters or digits. A long value also matches with other punctuation, or none."""

    def __init__(self, known: Mapping[str, MaskedValue]) -> None:
        """`known` is keyed by the folded value."""
        findable = sorted((one for one in known.values() if one.rarity >= Rarity.COMMON), key=lambda one: one.rarity)
        self.exact = {fold(split(one.text)[1]): one for one in findable}
        self.loose = {"".join(tokens(one.text)): one for one in findable}
        self.ordered = sorted(self.loose)
        self.phones = {one.text for one in findable if one.phone}

    def find(self, text: str) -> list[Occurrence]:
        """In order and not overlapping; the longest wins."""
        found = list(self._candidates(text))
        if _ESCAPE.search(text):
            plain, places = _unescaped(text)
            found += [one._replace(start=places[one.start], end=places[one.end]) for one in self._candidates(plain)]
        sure = {one.start for one in found if one.known.rarity == Rarity.RARE}
        chosen: list[Occurrence] = []
        for one in sorted(found, key=lambda one: (one.start, -one.end)):
            believed = one.known.rarity > Rarity.COMMON or _is_name(text, one, sure)
            if believed and (not chosen or chosen[-1].end <= one.start):
                chosen.append(one)
        return chosen

    def _candidates(self, text: str) -> Iterator[Occurrence]:
        runs = [(*token.span(), fold(token[0])) for token in _TOKEN.finditer(text)]
        for first, (start, _, word) in enumerate(runs):
            country_code = 3 if len(word) > 9 and word.isdigit() and text[start - 1 : start] == "+" else 0
            for skipped in {*range(country_code + 1), *self._prefixes(word)}:
                letters = ""
                for last in range(first, len(runs)):
                    letters += word[skipped:] if last == first else runs[last][2]
                    place = bisect_left(self.ordered, letters)
                    if place == len(self.ordered) or not self.ordered[place].startswith(letters):
                        break
                    if skipped > country_code and not self._is_dialled(letters, text[start - 1 : start] + word):
                        continue
                    one = self._at(text, start + skipped, runs[last][1], letters) if letters in self.loose else None
                    if one:
                        yield one

    def _prefixes(self, word: str) -> list[int]:
        """The lengths of what may be dialled before a national number, at the start of these digits."""
        lengths = range(1, min(len(word), 8)) if self.phones and word.isdigit() else ()
        return [length for length in lengths if DIALLED_FIRST.fullmatch(word, 0, length)]

    def _is_dialled(self, digits: str, opening: str) -> bool:
        """A short number needs a + or a 0 in front, or it may be the end of any other."""
        return digits in self.phones and (len(digits) > 8 or bool(re.match(r"\+|\D?0", opening)))

    def _at(self, text: str, start: int, end: int, letters: str) -> Occurrence | None:
        known = self.exact.get(fold(text[start:end]))
        if known is None:
            known = self.loose[letters]
            one_word = not letters.isdigit() and len(tokens(known.text)) == 1
            if len(letters) < 7 or one_word or known.rarity < Rarity.RARE:
                return None
        before, after = text[max(start - 2, 0) : start], text[end : end + 2]
        glued = re.search(r"[A-Za-z\d]$", before) or re.match(r"[A-Za-z\d]", after)
        if glued and letters.isascii() and len(letters) < (5 if known.rarity == Rarity.RARE else 8):
            return None
        if letters.isdigit() and len(letters) < 9 and (re.fullmatch(r"\d\.", before) or re.fullmatch(r"\.\d", after)):
            return None
        return Occurrence(start, end, text[start:end], known)


def _is_name(text: str, one: Occurrence, sure: set[int]) -> bool:
    """Whether a word such as "will" stands for the person."""
    if one.end + 1 in sure and text[one.end] in " ._":
        return True
    if one.spelling.islower():
        return is_only_a_name(one.spelling)
    if not (one.spelling.istitle() or one.spelling == one.known.text):
        return not is_listed(one.spelling) and len(one.spelling) > 2
    word = fold(one.spelling)
    if word in _MONTHS and (
        re.search(r"(\b(in|of|since|until|next|last)|\d(st|nd|rd|th)?) $", text[max(one.start - 8, 0) : one.start])
        or re.match(r" \d", text[one.end : one.end + 2])
    ):
        return False
    return not (word in _NAMES and _VERB.match(text, one.start))


def _unescaped(text: str) -> tuple[str, list[int]]:
    """The text without the escapes of addresses, HTML and code, and where in it each character began."""
    parts = []
    places: list[int] = []
    done = 0
    for escape in _ESCAPE.finditer(text):
        match escape[0][0]:
            case "%":
                meaning = unquote(re.sub(r"^%25(?=\w)", "%", escape[0]))  # an address inside an address
            case "&":
                meaning = html.unescape(escape[0])
            case "\\":
                meaning = escape[0].encode().decode("unicode_escape")
            case byte:  # not UTF-8, so perhaps Latin-1
                meaning = chr(ord(byte) - 0xDC00)
        parts += [text[done : escape.start()], meaning]
        places += range(done, escape.start())
        place = escape.start()
        for char in meaning:
            places.append(min(place, escape.end()))
            place += 3 * len(char.encode()) if escape[0][0] == "%" else 1
        done = escape.end()
    return "".join(parts) + text[done:], [*places, *range(done, len(text) + 1)]
