"""The user's cache folder, and parsed files kept there by content hash."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter

from forkyard.files.reading import read_text
from forkyard.files.writing import writing
from forkyard.sandbox import guard

Value = TypeVar("Value")


def cache_folder() -> Path:
    return guard.cache_folder() / "thinkingbox"


def parsed(path: Path, shape: TypeAdapter[Value], parse: Callable[[str, Path], Value]) -> Value:
    """A cache that is damaged or cannot be written costs only time."""
    text = read_text(path)
    key = hashlib.sha256(_parser() + f"{path.parent.name}/{path.name}\n{text}".encode()).hexdigest()[:32]
    entry = cache_folder() / "parsed" / f"{key}.json"
    with suppress(OSError, ValueError):
        return shape.validate_json(entry.read_bytes())
    value = parse(text, path)
    with suppress(ValueError), writing(entry) as file:
        file.write(shape.dump_json(value))
    return value


@cache
def _parser() -> bytes:
    return b"".join(Path(__file__).with_name(name).read_bytes() for name in ("cases.py", "formats.py"))
