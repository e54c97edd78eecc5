"""Pulled images and the steps of builds, kept between runs. Those used longest ago make room for new ones.

An entry is a folder, which gets its name only when it is whole. The kernel's locks say which entries are in use or
being made, so any number of processes can share the cache, and one that is killed leaves no lock behind.
"""

import asyncio
import fcntl
import math
import os
import struct
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

from forkyard.core.errors import BadInput
from forkyard.core.records import digest
from forkyard.sandbox.bubblewrap.owners import as_owner
from forkyard.sandbox.guard import cache_folder
from forkyard.sandbox.programs import run_program

LIMIT, DEFAULT_GB = "FORKYARD_CACHE_GB", 30
IMAGES, BUILDS = "images", "builds"
_PARTIAL = ".partial"
_USING, _MAKING = 0, 1


class EntryLocks:
    """They last until this and its copies are closed. Each is one byte of the same file."""

    def __init__(self, descriptor: int | None = None) -> None:
        self._descriptor = descriptor

    def copy(self) -> "EntryLocks":
        return EntryLocks(None if self._descriptor is None else os.dup(self._descriptor))

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    async def use(self, entry: Path) -> None:
        """Nothing removes it from now on, whether or not it is there yet."""
        await self.wait(entry, _USING, fcntl.F_RDLCK)
        with suppress(FileNotFoundError):
            os.utime(entry)

    async def wait(self, entry: Path, purpose: int = _MAKING, kind: int = fcntl.F_WRLCK) -> None:
        while not self.take(entry, purpose, kind):
            await asyncio.sleep(0.05)

    def take(self, entry: Path, purpose: int, kind: int = fcntl.F_WRLCK) -> bool:
        if self._descriptor is None:
            entry.parent.mkdir(parents=True, exist_ok=True)
            entry.parent.chmod(0o700)  # an entry may hold programs that are setuid root
            self._descriptor = os.open(entry.parent.with_name("locks"), os.O_RDWR | os.O_CREAT, 0o600)
        byte = 2 * int(digest(entry.stem)[:15], 16) + purpose
        try:
            fcntl.fcntl(self._descriptor, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", kind, os.SEEK_SET, byte, 1, 0))
        except (BlockingIOError, PermissionError):
            return False
        return True


@asynccontextmanager
async def making(entry: Path) -> AsyncIterator[Path | None]:
    """A folder to fill, or None if the entry is there. A second maker waits for the first. An empty one is not kept."""
    if entry.exists():
        yield None
        return
    limit, partial = size_limit(), entry.with_suffix(_PARTIAL)
    with closing(EntryLocks()) as locks:
        await locks.wait(entry)
        if entry.exists():
            yield None
            return
        await remove(partial)
        partial.mkdir(parents=True)
        try:
            yield partial
            if any(partial.iterdir()):
                await _size(partial)
                partial.rename(entry)
        finally:
            await remove(partial)
    await trim(limit)


def size_limit() -> int:
    """In bytes."""
    text = os.environ.get(LIMIT) or str(DEFAULT_GB)
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return int(float(text) * 2**30)
    raise BadInput(f"{LIMIT} should be a number of gigabytes, such as {DEFAULT_GB}, and is {text!r}")


async def sizes() -> dict[Path, int]:
    """The bytes of each entry, those used longest ago first."""
    found = []
    for entry in _entries():
        with suppress(FileNotFoundError):
            if entry.suffix != _PARTIAL:
                found.append((entry.stat().st_mtime_ns, entry, await _size(entry)))
    return {entry: size for _, entry, size in sorted(found)}


async def trim(limit: int) -> None:
    """Down to so many bytes, but for what is in use. It also removes what a killed process left."""
    for partial in (entry for entry in _entries() if entry.suffix == _PARTIAL):
        with closing(EntryLocks()) as locks:
            if locks.take(partial, _MAKING):
                await remove(partial)
    known = await sizes()
    total = sum(known.values())
    for entry, size in known.items():
        if total <= limit:
            break
        with closing(EntryLocks()) as locks:
            if locks.take(entry, _MAKING) and locks.take(entry, _USING):
                with suppress(FileNotFoundError):
                    await remove(entry.rename(entry.with_suffix(_PARTIAL)))
                total -= size


async def remove(path: Path) -> None:
    if path.exists():
        await run_program(*as_owner(), "rm", "-rf", "--", path)


def _entries() -> Iterator[Path]:
    for kind in (BUILDS, IMAGES):
        yield from (cache_folder() / kind).glob("*/")


async def _size(entry: Path) -> int:
    note = entry / "size"
    with suppress(FileNotFoundError, ValueError):
        return int(note.read_text())
    printed = await run_program(*as_owner(), "sh", "-c", 'du -sk -- "$1" 2>/dev/null || echo 0', "du", entry)
    size = int(printed.split()[0]) << 10
    note.write_text(str(size))
    return size
