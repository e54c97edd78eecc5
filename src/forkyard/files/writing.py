"""Writing a file whole or not at all."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from forkyard.core.errors import BadInput


def write_text(path: Path, text: str | Iterable[str]) -> None:
    with writing(path) as file:
        for part in [text] if isinstance(text, str) else text:
            file.write(part.encode(errors="backslashreplace"))


def append_text(path: Path, text: str) -> None:
    """For a log with one writer. No half of a line is left for the next one to run into."""
    with _errors(path):
        size = path.stat().st_size if path.exists() else 0
        try:
            with path.open("a", encoding="utf-8") as file:
                file.write(text)
        except OSError:
            with suppress(OSError):
                os.truncate(path, size)
            raise


def copy_file(source: Path, path: Path) -> None:
    with source.open("rb") as original, writing(path) as file:
        shutil.copyfileobj(original, file)


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """A pipe, a device or an open descriptor cannot be replaced, so it is written as it is."""
    with _errors(path):
        descriptor = _descriptor(path)
        if descriptor is not None or (path.exists() and not path.is_file()):
            stream = path.open("wb") if descriptor is None else os.fdopen(descriptor, "wb", closefd=False)
            with suppress(BrokenPipeError), stream as file:
                yield file
        else:
            with replacing(path, secrets.token_hex(8)) as partial, partial.open("wb") as file:
                yield file


@contextmanager
def replacing(path: Path, draft: str = "") -> Iterator[Path]:
    """A place to write a file or a new folder. It takes the place of `path` once it is whole and on the disk.

    Writers that may run at once each name their `draft`. A sole writer reclaims what a killed one left.
    """
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{draft or target.name}.partial")
    with _errors(path):
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            _remove(partial)
            if target.is_file():
                _inherit(target, partial)
            yield partial
            for file in filter(Path.is_file, [partial, *partial.rglob("*")]):
                with file.open("rb") as written:
                    os.fsync(written.fileno())
            partial.replace(target)
        finally:
            _remove(partial)


def _inherit(earlier: Path, partial: Path) -> None:
    """Before any content, so that a private file is never readable by others."""
    if not os.access(earlier, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    partial.touch(0o600, exist_ok=False)
    status = earlier.stat()
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with suppress(OSError):  # only root can give a file away
            os.chown(partial, owner, group)
    shutil.copymode(earlier, partial)


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


def _descriptor(path: Path) -> int | None:
    """The one that a name such as /dev/stdout stands for."""
    with suppress(FileNotFoundError):
        path.stat()  # refuses a loop of links
    if path.name.isdecimal() and path.parent.resolve() == Path("/dev/fd").resolve():
        return int(path.name)
    return _descriptor(path.parent / path.readlink()) if path.is_symlink() else None


@contextmanager
def _errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise BadInput(f"{path}: {error.strerror}") from None
