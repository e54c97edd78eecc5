"""Copy-on-write SQLite.

A database's state is the pages that differ from one shared, read-only file. That is plain data: a fork is another
reference to it, any worker can take the next call, and killing a worker loses nothing.
"""

import os
from datetime import datetime
from typing import Any, NamedTuple

import apsw

from forkyard.worlds.database.inside.clock import UNIX_EPOCH


class ChangedPages(NamedTuple):
    """Never changed once made: a write makes a new one that shares the untouched pages."""

    size: int
    pages: dict[int, bytes]  # by offset


class Clock(apsw.VFS):
    """Ordinary files, but `current_timestamp` and `date('now')` give the world's time."""

    def __init__(self, now: datetime) -> None:
        self.name = f"forkyard-{id(self)}"
        self.milliseconds = UNIX_EPOCH + round(now.timestamp() * 1000)
        super().__init__(self.name, "")

    def xCurrentTimeInt64(self) -> int:
        return self.milliseconds


class Pages(Clock):
    """Opens overlays on the file `descriptor`."""

    def __init__(self, descriptor: int, now: datetime) -> None:
        super().__init__(now)
        self.descriptor = descriptor
        self.opening: File | None = None

    def connect(self, overlay: ChangedPages) -> tuple[apsw.Connection, "File"]:
        """A new connection each time: SQLite's page cache could not tell two forks apart."""
        self.opening = file = File(self.descriptor, overlay)
        connection = apsw.Connection("world", vfs=self.name)
        connection.execute("pragma journal_mode = memory; pragma foreign_keys = on").fetchall()
        return connection, file

    def xOpen(self, name: Any, flags: list[int]) -> Any:
        return self.opening if flags[0] & apsw.SQLITE_OPEN_MAIN_DB else super().xOpen(name, flags)

    def xAccess(self, pathname: str, flags: int) -> bool:
        return False  # no journal is ever left behind


class File:
    """The file that SQLite sees. It writes whole pages, and reads whole pages or parts of the first."""

    def __init__(self, descriptor: int, overlay: ChangedPages) -> None:
        self.descriptor = descriptor
        self.start = overlay.pages
        self.size = overlay.size
        self.written: dict[int, bytes] = {}

    def xRead(self, amount: int, offset: int) -> bytes:
        page_offset = 0 if offset < 100 else offset
        page = self.written.get(page_offset) or self.start.get(page_offset)
        if page is None:
            return os.pread(self.descriptor, amount, offset)
        return page[offset - page_offset : offset - page_offset + amount]

    def xWrite(self, data: bytes, offset: int) -> None:
        self.written[offset] = bytes(data)
        self.size = max(self.size, offset + len(data))

    def xTruncate(self, size: int) -> None:
        self.size = size

    def xFileSize(self) -> int:
        return self.size

    def xSectorSize(self) -> int:
        return 512

    def xDeviceCharacteristics(self) -> int:
        return apsw.SQLITE_IOCAP_POWERSAFE_OVERWRITE

    def xFileControl(self, op: int, pointer: int) -> bool:
        return False

    def xCheckReservedLock(self) -> bool:
        return False

    def _nothing(self, *_: int) -> None:
        """One connection owns the file, so there is nothing to lock, sync or close."""

    xLock = xUnlock = xSync = xClose = _nothing
