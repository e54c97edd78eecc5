"""Putting masks in the place of masked values inside text, JSON, bytes and SQL."""

import codecs
import hashlib
import html
import json
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import quote

from forkyard.worlds.database.starting.finder import (
    Finder,
    MaskedValue,
    Occurrence,
    Rarity,
    cell_key,
    fold,
    is_figure,
    split,
    tokens,
)
from forkyard.worlds.database.starting.masks import Masks

_JSON_TOKEN = re.compile(r'(?P<string>"(?:[^"\\]|\\.)*+")(?P<colon>\s*:)?|-?\d[\d.eE+-]*')
_LEGIBLE = re.compile(r"[^\x00-\x08\x0e-\x1f\udc80-\udcff]{8,}")
_WIDE_LEGIBLE = {  # in alphabets up to Arabic
    "utf-16-le": re.compile(rb"(?:[\t\n\r -\xff]\x00|[\x00-\xff][\x01-\x06]|\x19 ){8,}"),
    "utf-16-be": re.compile(rb"(?:\x00[\t\n\r -\xff]|[\x01-\x06][\x00-\xff]| \x19){8,}"),
}
_SQL_TOKEN = re.compile(
    r"^SET \w+ = [^\n]*;$|(?i:time zone |tokenize ?= ?)'[^']*'|'[^']*'::reg\w+"  # settings, which stay
    r"|(?P<tag>\$\w*\$)(?P<body>.*?)(?P=tag)"
    r"|(?P<comment>--[^\n]*|/\*.*?\*/)"
    r"""|(?P<quoted>'(?:[^']|'')*+'|"(?:[^"]|"")*+")"""
    r"""|(?P<code>[^'"\n](?:(?!--|/\*|(?i:time zone|tokenize))[^'"$\n])*+)""",
    re.MULTILINE | re.DOTALL,
)

# Whether a whole value is a copy of a masked one, given the JSON key that it is under.
IsCopy = Callable[[str, str | None], bool]


def is_json(text: str) -> bool:
    try:
        return text.lstrip().startswith(("{", "[", '"')) and json.loads(text) is not None
    except ValueError:
        return False


def is_binary(value: Any) -> bool:
    return isinstance(value, bytes) and len(value) > 8 and b"\0" in value


class Utf16Text(NamedTuple):
    mark: bytes  # of the byte order, if it has one
    text: str
    encoding: str

    def encode(self, text: str) -> bytes:
        return self.mark + text.encode(self.encoding)


def _wide(value: Any) -> Utf16Text | None:
    if not isinstance(value, bytes):
        return None
    for encoding, mark in (("utf-16-le", codecs.BOM_UTF16_LE), ("utf-16-be", codecs.BOM_UTF16_BE)):
        if value.startswith(mark) or _WIDE_LEGIBLE[encoding].fullmatch(value):
            with suppress(UnicodeDecodeError):
                text = value.removeprefix(mark).decode(encoding)
                return Utf16Text(mark if value.startswith(mark) else b"", text, encoding)
    return None


def as_text(value: Any) -> str:
    wide = _wide(value)
    if wide:
        return wide.text
    if is_binary(value):
        return hashlib.sha256(value).hexdigest()
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)


def _is_long(known: MaskedValue) -> bool:
    """Too long to come about by chance in a picture."""
    return known.rarity == Rarity.RARE and len(known.text) >= 8


class Rewriter:
    def __init__(self, known: Mapping[str, MaskedValue], masks: Masks) -> None:
        self.known = known
        self.masks = masks
        self.finder = Finder(known)

    def whole(self, value: Any) -> Any:
        """The mask of a whole cell."""
        wide = _wide(value)
        if wide and wide.text.isprintable():
            return wide.encode(self.whole(wide.text))
        if isinstance(value, bytes) and not is_binary(value) and as_text(value).isprintable():
            return self.whole(as_text(value)).encode()
        mask = self.masks.of(value)
        return _JSON_TOKEN.sub(self._if_key, mask) if isinstance(mask, str) and is_json(mask) else mask

    def value(self, value: Any, is_copy: IsCopy, key: str | None = None) -> Any:
        wide = _wide(value)
        if wide:
            return wide.encode(self.value(wide.text, is_copy, key))
        text = as_text(value)
        folded = cell_key(text)
        known = self.known.get(folded)
        if known and (known.rarity == Rarity.RARE or is_copy(folded, key)):
            return self.whole(value)
        if isinstance(value, float) and value.is_integer():
            return float(self.value(int(value), is_copy, key))
        if isinstance(value, int) and value >= 10**6:  # a phone or card number without its punctuation
            return int(self.text(text, lambda one: one.rarity == Rarity.RARE and "." not in one.text))
        if is_binary(value):
            return self._binary(value)
        if isinstance(value, bytes):
            return self.text(text).encode(errors="surrogateescape")
        if not isinstance(value, str):
            return value
        if is_json(text):
            return self._json(text, is_copy, key)
        if known or is_figure(text):
            return self.text(text, lambda one: one.rarity == Rarity.RARE)
        return self.text(text)

    def text(self, text: str, wanted: Callable[[MaskedValue], bool] = lambda known: True) -> str:
        parts = []
        done = 0
        for found in self.finder.find(text):
            if wanted(found.known):
                mask = self._mask(found)
                written = text[found.start : found.end]
                if written != found.spelling and "%" in written:
                    mask = quote(mask)
                elif written != found.spelling and "&" in written:
                    mask = html.escape(mask)
                parts += [text[done : found.start], mask]
                done = found.end
        return "".join(parts) + text[done:]

    def sql(self, sql: str, names: Collection[str], kept: Collection[str], nested: bool = False) -> str:
        """`names` are those of tables and the like, and `kept` the values that stay in some column; both folded."""

        def rewrite(token: re.Match[str]) -> str:
            if token["tag"] and not nested:  # a function's code, in which further dollar quotes hold text
                return token["tag"] + self.sql(token["body"], names, kept, nested=True) + token["tag"]
            if token["comment"] or token["tag"]:
                return self.text(token[0])
            if token["code"]:
                return self.text(token[0], lambda known: known.personal)
            if token["quoted"]:
                mark = token[0][0]
                text = token[0][1:-1].replace(mark * 2, mark)
                if mark == "'" or fold(text) not in names:
                    return mark + self._literal(text, kept).replace(mark, mark * 2) + mark
            return token[0]

        return _SQL_TOKEN.sub(rewrite, sql)

    def without(self, text: str) -> str:
        """The text, less the masked values that can stand alone."""
        for found in reversed(self.finder.find(text)):
            text = text[: found.start] + (" " if found.known.personal else found.spelling) + text[found.end :]
        return text

    def _binary(self, value: bytes) -> bytes:
        def rewrite(encoding: str, run: re.Match[bytes]) -> bytes:
            return self.text(run[0].decode(encoding), _is_long).encode(encoding)

        for encoding, legible in _WIDE_LEGIBLE.items():
            value = legible.sub(partial(rewrite, encoding), value)
        text = _LEGIBLE.sub(lambda run: self.text(run[0], _is_long), value.decode(errors="surrogateescape"))
        return text.encode(errors="surrogateescape")

    def _literal(self, text: str, kept: Collection[str]) -> str:
        def is_copy(folded: str, key: str | None) -> bool:
            known = self.known[folded]  # in its own letter case only: 'day' is a unit, and 'Day' a name
            return folded not in kept and known.rarity >= Rarity.COMMON and known.text in text

        return str(self.value(text, is_copy))

    def _if_key(self, token: re.Match[str]) -> str:
        if not token["colon"]:
            return token[0]
        return json.dumps(self._key(json.loads(token["string"])), ensure_ascii=False) + token["colon"]

    def _json(self, text: str, is_copy: IsCopy, key: str | None) -> str:
        """Token by token, so that all else stays as it was written."""

        def rewrite(token: re.Match[str]) -> str:
            nonlocal key
            if not token["string"]:
                number = json.loads(token[0])
                new = self.value(number, is_copy, key)
                return token[0] if new == number else str(new)
            old = json.loads(token["string"])
            if token["colon"]:
                key = old
                new = self._key(old)
            else:
                new = self.value(old, is_copy, key)
            if new == old:
                return token[0]
            return json.dumps(new, ensure_ascii="\\u" in token[0]) + (token["colon"] or "")

        return _JSON_TOKEN.sub(rewrite, text)

    def _key(self, key: str) -> str:
        return self.text(key, lambda known: known.rarity == Rarity.RARE and (known.personal or not key.islower()))

    def _mask(self, found: Occurrence) -> str:
        before, core, after = split(found.known.text)
        if fold(found.spelling) == fold(core):
            return split(self.masks.of(before + found.spelling + after))[1]
        digits = re.findall(r"\d", self.masks.of(found.known.text))
        if "".join(tokens(core)).isdigit() and len(digits) == len(re.findall(r"\d", found.spelling)):
            return re.sub(r"\d", lambda _: digits.pop(0), found.spelling)
        return str(self.masks.of(found.spelling))
