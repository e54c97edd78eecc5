"""Turning a file into text."""

import io
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

from forkyard.core.errors import BadInput

MIB = 1 << 20
MAX_TEXT_BYTES = 64 * MIB  # tasks, settings and the policy
MAX_DATA_BYTES = 512 * MIB  # schema.sql and each file in data/


def _known(encoding: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
    except LookupError:
        raise ValueError(f"no encoding is called {encoding!r}; name one like windows-1252 or utf-16") from None
    return encoding


Encoding = Annotated[str, AfterValidator(_known)]


def read_text(path: Path, limit: int = MAX_TEXT_BYTES, encoding: str | None = None) -> str:
    """With plain newlines and no byte-order mark. `encoding` is given for the files that world.yaml's governs."""
    advice = "save the file as UTF-8"
    if encoding:
        advice += ", or name its encoding in world.yaml, like `encoding: windows-1252` or `encoding: utf-16`"
    wrong = f"not {encoding or 'UTF-8'} text; {advice}"
    try:
        if path.exists() and not path.is_file():
            raise BadInput(f"{path}: not an ordinary file")
        size = path.stat().st_size
        if size > limit:
            raise BadInput(f"{path}: the file is too large: {size // MIB} MiB, and the limit is {limit // MIB} MiB")
        text = path.read_text(encoding or "utf-8").lstrip("\ufeff")
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{path}, line {line}: {wrong}") from None
    except UnicodeError as error:
        raise BadInput(f"{path}: {error}; {advice}") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise BadInput(f"{path}, line {line}: a NUL character, so it is {wrong}")
    return text
