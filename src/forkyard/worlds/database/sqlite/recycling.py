"""Files that cost the same to make at any size: a used one gets the base's bytes back, and serves again.

Only the file goes on, and only if no process has it open. Its folder, journal and log are deleted.
"""

import fcntl
import mmap
import os
import shutil
import signal
import tempfile
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from forkyard.worlds.database.sqlite.committed import copy_committed
from forkyard.worlds.database.sqlite.mirror import Mirror, private_folder
from forkyard.worlds.database.sqlite.pages import ChangedPages
from forkyard.worlds.database.sqlite.scanning import Scan, Scanner, stamp_of, sure_stamp

_COPY_RATE = 1e9  # bytes a second


class _Spare(NamedTuple):
    path: Path
    stamp: tuple[int, ...]


class FileRecycler:
    """Copies of the base file `descriptor`, in `folder`. Several threads may use it."""

    def __init__(self, descriptor: int, folder: Path) -> None:
        self.descriptor, self.folder = descriptor, folder
        self.scanner = Scanner(descriptor)
        self.spares: deque[_Spare] = deque()
        with (folder / "new").open("wb") as file:
            self.attributes = _attributes(file.fileno())

    def new_path(self) -> Path:
        path = Path(tempfile.mkdtemp(dir=self.folder), "copy", "world.db")
        path.parent.mkdir(0o700)
        return path

    def create(self, path: Path, state: ChangedPages | Path) -> None:
        if isinstance(state, Path):
            copy_committed(state, path)
            Mirror(Scan()).save(path)
            return
        if not self._take_spare(path):
            self._copy(path)
        with path.open("r+b") as file:
            for offset, page in state.pages.items():
                file.seek(offset)
                file.write(page)
            file.truncate(state.size)
            scan = Scan(sure_stamp(file.fileno(), private_folder(path)))
        lost = range(state.size, len(self.scanner.base), 512)
        Mirror(scan.including([*state.pages, *lost])).save(path)

    def drop(self, path: Path) -> None:
        with suppress(OSError):
            self.spares.append(self._restored(path))
        shutil.rmtree(private_folder(path), ignore_errors=True)

    def _copy(self, path: Path) -> None:
        with path.open("wb", buffering=0) as file:
            with suppress(AttributeError, OSError):  # where a file system can share blocks, this does
                while os.copy_file_range(self.descriptor, file.fileno(), 1 << 30, file.tell()):
                    pass
            while chunk := os.pread(self.descriptor, 1 << 22, file.tell()):
                file.write(chunk)

    def _take_spare(self, path: Path) -> bool:
        with suppress(IndexError, OSError):
            spare = self.spares.pop()
            with spare.path.open("rb") as file:
                intact = _is_ours_alone(file.fileno()) and stamp_of(file.fileno()) == spare.stamp
            if intact:
                spare.path.rename(path)
                return True
            spare.path.unlink()
        return False

    def _restored(self, path: Path) -> _Spare:
        """A process that was killed a moment ago is awaited for no longer than a copy would take."""
        base = self.scanner.base
        deadline = time.monotonic() + len(base) / _COPY_RATE
        with os.fdopen(os.open(path, os.O_RDWR | os.O_NOFOLLOW), "r+b") as file:
            used = file.fileno()
            while not _is_ours_alone(used):
                if time.monotonic() > deadline:
                    raise OSError("it is still open")
                time.sleep(0.0005)
            if _attributes(used) != self.attributes:
                raise OSError("it is not like a new file")
            scan = self.scanner.scan(used, stamp_of(used), Mirror.of(path).scan)
            file.truncate(len(base))
            for offset in [offset for offset, _ in self.scanner.pages(used, scan, mmap.PAGESIZE)]:
                file.seek(offset)
                file.write(base[offset : offset + mmap.PAGESIZE])
            file.flush()
            spare = path.rename(f"{private_folder(path)}.db")
            return _Spare(spare, stamp_of(used))


def _is_ours_alone(file: int) -> bool:
    """Linux grants a lease only on a file that no one else has open or mapped. Elsewhere there is no telling."""
    if not hasattr(fcntl, "F_SETLEASE"):
        raise OSError("there are no leases")
    fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # an opener's signal would otherwise end this process
    try:
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
    except BlockingIOError:
        return False
    fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    return True


def _attributes(file: int) -> tuple[object, ...]:
    status = os.fstat(file)
    extended = {}
    with suppress(AttributeError, OSError):
        extended = {name: os.getxattr(file, name) for name in os.listxattr(file)}
    return status.st_mode, status.st_uid, status.st_gid, status.st_nlink, extended
