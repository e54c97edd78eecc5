"""Reading the text and JSON files that people save, and writing files whole or not at all."""

import codecs
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from forkyard.core.errors import BadInput
from forkyard.core.records import Versioned, explain
from forkyard.core.schemas import MAX_DEPTH, check_plain

Stored = TypeVar("Stored", bound=Versioned)
MIB = 1 << 20
MAX_TEXT_BYTES = 64 * MIB  # tasks, settings and the policy
MAX_DATA_BYTES = 512 * MIB  # schema.sql and each file in data/

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    """A file's text with plain newlines, whether it was saved as UTF-8, UTF-16, UTF-32 or Windows-1252."""
    try:
        if path.exists() and not path.is_file():
            raise BadInput(f"{path}: not an ordinary file")
        if (size := path.stat().st_size) > limit:
            raise BadInput(f"{path}: the file is too large: {size // MIB} MiB, and the limit is {limit // MIB} MiB")
        text = _decode(path.read_bytes())
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise BadInput(f"{path}: byte {error.start} is not valid text; save the file as UTF-8") from None
    if "\0" in text:
        raise BadInput(f"{path}: not a text file; save it as UTF-8 text")
    text = text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")
    if path.suffix != ".md" and text.startswith("```") and text.rstrip().endswith("\n```"):  # pasted from a chat
        return "\n" + text.rstrip().removesuffix("```").partition("\n")[2]
    return text


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A place to write a file or a new folder. It takes the name `path` only once it is whole and on the disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(partial, ignore_errors=True)
        yield partial
        for file in filter(Path.is_file, [partial, *partial.rglob("*")]):
            with file.open("rb") as written:
                os.fsync(written.fileno())
        partial.replace(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
        with suppress(OSError):
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    try:
        with replacing(path) as partial:
            partial.write_text(text, encoding="utf-8")
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None


def _decode(raw: bytes) -> str:
    for mark, encoding in _MARKS.items():
        if raw.startswith(mark):
            return raw.decode(encoding).lstrip("\ufeff")
    even, odd = raw[0:200:2].count(0), raw[1:200:2].count(0)
    if max(even, odd) > len(raw[:200]) / 4:
        return raw.decode("utf-16-be" if even > odd else "utf-16-le")
    try:
        return raw.decode()
    except UnicodeDecodeError:
        if any(char > "\x7f" for char in raw.decode(errors="ignore")):
            raise  # UTF-8 with a damaged part: reading it all as Windows-1252 would garble the rest
        return raw.decode("cp1252")


def json_records(path: Path, limit: int = MAX_TEXT_BYTES, lone: bool = False) -> Iterator[tuple[str, dict[str, Any]]]:
    """The objects in a JSON array or in JSON Lines, each with its place. `lone` takes a single one too."""
    text = read_text(path, limit)
    records: Iterator[tuple[str, Any]]
    if text.lstrip().startswith("["):
        records = ((f"{path}, record {n}", item) for n, item in enumerate(_parse(text, path, 1), 1))
    elif path.suffix.lower() == ".json" and lone:
        records = iter([(str(path), _parse(text, path, 1))])
    elif path.suffix.lower() == ".json" and text.strip():
        raise BadInput(f"{path}: expected a JSON array of objects, one for each row")
    else:
        lines = enumerate(text.split("\n"), 1)
        records = ((f"{path}, line {n}", _parse(line, path, n)) for n, line in lines if line.strip())
    for place, record in records:
        if not isinstance(record, dict):
            raise BadInput(f"{place}: expected an object")
        yield place, record


def _parse(text: str, path: Path, first_line: int) -> Any:
    try:
        value = json.loads(text, object_pairs_hook=_without_duplicates)
        check_plain(value)
        if "\\ud" in text.lower():
            json.dumps(value, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        raise BadInput(f"{path}, line {first_line + error.lineno - 1}: not valid JSON: {error.msg}") from None
    except RecursionError:
        raise BadInput(f"{path}, line {first_line}: nested more than {MAX_DEPTH} levels deep") from None
    except ValueError as error:
        raise BadInput(f"{path}, line {first_line}: {error}") from None
    return value


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"duplicate key {next(key for key in keys if keys.count(key) > 1)!r}")
    return value


def write_record(path: Path, record: Versioned) -> None:
    write_text(path, json.dumps(record.model_dump(mode="json"), indent=1) + "\n")


def read_record(path: Path, kind: type[Stored], noun: str) -> Stored:
    """A newer format than `kind`'s own is refused by name."""
    value, known = _parse(read_text(path), path, 1), kind.model_fields["format"].default
    if isinstance(value, dict) and isinstance(version := value.get("format"), int) and version > known:
        raise BadInput(
            f"{path}: the {noun} has format version {version}, and this Forkyard reads up to {known}; upgrade it"
        )
    try:
        return kind.model_validate(value)
    except ValidationError as error:
        raise BadInput(f"{path}: not a {noun}: {explain(error, kind.model_fields)}") from None
