"""Replacing customers' values with made-up ones of the same shape."""

import hashlib
import json
import random
import re
import secrets
import string
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, timedelta
from ipaddress import ip_interface
from itertools import count
from typing import Any
from uuid import UUID

from forkyard.worlds.database.starting.parts import Part

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
MOMENT = re.compile(r"\d{4}-\d\d-\d\d([t ]\d\d:\d\d(:\d\d(\.\d{1,9})?)? ?(z|[+-]\d\d(:?\d\d)?)?)?")
MIDNIGHT = re.compile(r"\d{4}-\d\d-\d\d[t ]00:00(:00(\.0{1,9})?)? ?(z|[+-]\d\d(:?\d\d)?)?")
FULL_NAME = re.compile(r"[^\W\d_](?:[^\W\d_]|['\u2019.-])*(?:,? [^\W\d_](?:[^\W\d_]|['\u2019.-])*){1,3}")
_TRIES = 30  # before a value is made longer, because its own length has no room left


class Masks:
    """Equal values get equal masks and others differ, in any letter case. No mask is a real value.

    They are drawn at random and the table is thrown away, so nothing can be worked back from them.
    """

    def __init__(self, real: Iterable[Any]) -> None:
        self.chance = random.Random(secrets.token_bytes(32))
        self.taken = {str(value).casefold() for value in real}
        self.made: dict[str, str] = {}
        self.parts: dict[str, list[Part]] = {}

    def avoid(self, values: Iterable[str]) -> None:
        self.taken.update(value.casefold() for value in values)

    def compose(self, value: str, parts: list[Part]) -> None:
        """The value's mask is to be made of those of its parts."""
        self.parts[value.casefold()] = self.parts[value.casefold().replace("\u2019", "'")] = parts

    def of(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.of(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.of(item) for item in value]
        if isinstance(value, bytes):
            return random.Random(self._text(hashlib.sha256(value).hexdigest())).randbytes(max(len(value), 8))
        if isinstance(value, str):
            core = value.strip()
            if core != value:
                return value.replace(core, self.of(core), 1)
            with suppress(ValueError):
                if value.startswith(("{", "[", '"')):
                    return json.dumps(self.of(json.loads(value)), ensure_ascii=False)
            if "\u2019" in value and "'" not in value:
                return self.of(value.replace("\u2019", "'")).replace("'", "\u2019")
            if FULL_NAME.fullmatch(value) and self._text(value) == self._by_word(value.casefold()):
                return re.sub(r"[^ ,]+", lambda word: self.of(word[0]), value)
            # The letter case carries over, or two values that differ only in it would collide.
            mask = self._text(value)
            cased = (char.upper() if value[n : n + 1].isupper() else char for n, char in enumerate(mask))
            return mask.upper() if value.isupper() else "".join(cased)
        if isinstance(value, bool) or value is None:
            return value
        return int(self._text(str(value))) if isinstance(value, int) else float(self._text(f"{value:f}".rstrip("0")))

    def _text(self, real: str) -> str:
        key = real.casefold()
        if key not in self.made and any(char.isalnum() for char in key):
            candidates = (self._draw(key, tries // _TRIES) for tries in count())
            self.made[key] = next(made for made in candidates if made not in self.taken and made != key)
            self.taken.add(self.made[key])
        return self.made.get(key, real)

    def _by_word(self, name: str) -> str:
        """So that a first name has one mask, alone and in a full name."""
        return re.sub(r"[^ ,]+", lambda word: self._text(word[0]), name)

    def _by_part(self, real: str) -> str:
        """So that a phone number has one mask with its country code and without, and a street with its town."""
        mask = list(map(self._like, real))
        for part in self.parts[real]:
            places = (n for n in range(part.start, part.end) if real[n].isalnum())
            for place, char in zip(places, filter(str.isalnum, self._text(part.text)), strict=False):
                mask[place] = char
            prefix = real[: part.start]
            if part.phone and not re.search(r"[^\W\d]|(\d\D*){7}", prefix):
                mask[: part.start] = prefix
        return "".join(mask)

    def _draw(self, real: str, longer: int) -> str:
        if FULL_NAME.fullmatch(real) and not longer:
            return self._by_word(real)
        if real in self.parts and not longer:
            return self._by_part(real)
        if MIDNIGHT.fullmatch(real) and not longer:
            return self._text(real[:10]) + real[10:]
        if _UUID.fullmatch(real):
            return str(UUID(int=self.chance.getrandbits(128), version=4))
        with suppress(ValueError, OverflowError):
            if MOMENT.fullmatch(real):
                days = self.chance.randint(-400, 400) * (1 + longer) + self.chance.randint(0, longer)
                return f"{date.fromisoformat(real[:10]) + timedelta(days)}{real[10:]}"
        with suppress(ValueError):
            if "." in real or ":" in real:
                address = ip_interface(real).ip
                return str(type(address)(self.chance.getrandbits(address.max_prefixlen)))
        email = re.fullmatch(r"(\S*\w\S*)@\S+\.\S+", real)
        if email:
            return f"{self._draw(email[1], longer)}@example.com"
        if re.fullmatch(r"[1-9]\d{0,18}", real) and not longer:  # it must still fit its integer type
            limit = next((n for n in (2**15, 2**31, 2**63) if int(real) < n), 10 ** len(real))
            return str(self.chance.randrange(10 ** (len(real) - 1), min(limit, 10 ** len(real))))
        last = max(n for n, char in enumerate(real) if char.isalnum())
        return "".join(map(self._like, real[:last] + real[last] * longer + real[last:]))

    def _like(self, char: str) -> str:
        if not char.isalnum():
            return char
        return self.chance.choice("123456789" if char.isdigit() else string.ascii_lowercase)
