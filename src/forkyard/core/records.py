"""The base of every record, and the hash that identifies content."""

import hashlib
import json
from collections.abc import Iterable
from difflib import get_close_matches
from operator import not_
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from forkyard.core.errors import BadInput


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


def rare(empty: Any) -> Any:
    """The default of a field that few records use. It is not written while it is empty."""
    return Field(default=empty, exclude_if=not_)


class Versioned(Record):
    """A record that is kept as a file. A kind whose layout changes raises its own default."""

    format: int = 1


def require_format(place: object, noun: str, version: int, known: int) -> None:
    """The one check that a stored thing is not from a later release."""
    if version > known:
        raise BadInput(
            f"{place}: the {noun} has format version {version}, and this Forkyard reads up to {known}; upgrade it"
        )


def digest(value: object) -> str:
    """A short hash of JSON-like data that ignores the order of keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def derive(*parts: object) -> int:
    """A seed that follows from its parts."""
    return int(digest(parts), 16) >> 1


def suggest(name: str, known: Iterable[str]) -> str:
    """` (did you mean ...?)` when one of `known` is close to a misspelt name."""
    close = get_close_matches(name, list(known), n=1)
    return f" (did you mean {close[0]!r}?)" if close else ""


def explain(error: ValidationError, known: Iterable[str] = ()) -> str:
    """A validation error in one line, without the offending values, which may be secret or huge."""
    causes = []
    for item in error.errors()[:5]:
        place = ".".join(map(str, item["loc"]))
        if item["type"] == "extra_forbidden":
            causes.append(f"unknown key {place!r}{suggest(str(item['loc'][-1]), known)}")
        elif item["type"] == "missing":
            causes.append(f"{place} is missing")
        elif item["type"].startswith(("date_", "datetime_")) and item["type"].endswith("parsing"):
            causes.append(
                f"{place}: Input should be like 2026-01-15{'T09:00:00' * item['type'].startswith('datetime')}"
            )
        else:
            cause = item["msg"].removeprefix("Value error, ").replace("a valid tuple", "a list")
            causes.append(f"{place}: {cause}" if place else cause)
    return "; ".join(causes)
