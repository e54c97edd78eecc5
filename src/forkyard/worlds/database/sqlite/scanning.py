"""Finding where a file's bytes differ from the base file's.

No system says which parts of a file another program wrote, so one that was written is read through, at memory's speed.
"""

import mmap
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

CHUNK = 1 << 17  # a multiple of every page size, that the processor's cache holds
_SCAN_RATE = 5e9  # bytes a second


class Scan(NamedTuple):
    """For as long as a file has this stamp, it differs from the base only in the chunks at these offsets."""

    stamp: tuple[int, ...] | None = None
    chunks: frozenset[int] = frozenset()

    def including(self, offsets: Iterable[int]) -> "Scan":
        return Scan(self.stamp, self.chunks | {offset - offset % CHUNK for offset in offsets})


def stamp_of(file: int) -> tuple[int, ...]:
    status = os.fstat(file)
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino


def sure_stamp(file: int, folder: Path) -> tuple[int, ...] | None:
    """A stamp that any later write will change, which one of the clock's present tick is not.

    `folder` is touched to read that clock. The next tick is awaited for no longer than a scan would take.
    """
    stamp = stamp_of(file)
    deadline = time.monotonic() + os.fstat(file).st_size / _SCAN_RATE
    while True:
        folder.stat()  # Linux gives a finer time to a file whose last one was looked at
        os.utime(folder)
        if folder.stat().st_ctime_ns > stamp[0]:
            return stamp
        if time.monotonic() > deadline:
            return None
        time.sleep(0.0005)


class Scanner:
    def __init__(self, descriptor: int) -> None:
        self.base = memoryview(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ))

    def scan(self, file: int, stamp: tuple[int, ...] | None, last: Scan) -> Scan:
        """`stamp` is the file's now. Nothing is read if it is that of the `last` scan."""
        if stamp and stamp == last.stamp:
            return last
        size = os.fstat(file).st_size
        whole = min(size, len(self.base)) // CHUNK * CHUNK
        chunks = set(range(whole, max(size, len(self.base)), CHUNK))
        chunk = bytearray(CHUNK)
        for offset in range(0, whole, CHUNK):
            # `startswith` is memcmp, where `==` on a view goes byte by byte.
            if os.preadv(file, [chunk], offset) < CHUNK or not chunk.startswith(self.base[offset : offset + CHUNK]):
                chunks.add(offset)
        return Scan(stamp, frozenset(chunks))

    def pages(self, file: int, scan: Scan, page_size: int) -> Iterator[tuple[int, bytes]]:
        """The offset and content of each page that differs. Those that the file has lost are empty."""
        for start in sorted(scan.chunks):
            chunk = os.pread(file, CHUNK, start)
            base = bytes(self.base[start : start + CHUNK])
            for at in range(0, max(len(chunk), len(base)), page_size):
                if (page := chunk[at : at + page_size]) != base[at : at + page_size]:
                    yield start + at, page
