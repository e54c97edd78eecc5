"""Reading what has been committed to a file that other programs have open, even if one of them keeps it locked."""

import os
import shutil
import struct
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import apsw

from forkyard.worlds.database.sqlite.pages import ChangedPages
from forkyard.worlds.database.sqlite.scanning import Scan, Scanner, sure_stamp

_PATIENCE = 500  # milliseconds for a commit to end; a lock that is held for longer is one that was left
_LOG_INDEX = struct.Struct("=16xII24x")  # the frames that are committed, and the database's pages after them
_SALT = slice(32, 40)  # of the index; it changes as the log begins again
_LOG_HEADER, _FRAME_HEADER = 32, 24


def committed_pages(path: Path, scanner: Scanner, last: Scan, work: Path) -> tuple[ChangedPages, Scan]:
    """The database as an overlay on the base file, and the next call's `last`. `work` is a folder of our own."""
    with suppress(apsw.BusyError):
        return _read(path, scanner, last, work)
    with tempfile.TemporaryDirectory(dir=work) as folder:
        return _read(_unlocked(path, Path(folder)), scanner, Scan(), work)[0], last


def copy_committed(path: Path, target: Path) -> None:
    try:
        _back_up(path, target)
    except apsw.BusyError:
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            _back_up(_unlocked(path, Path(folder)), target)


def _read(path: Path, scanner: Scanner, last: Scan, work: Path) -> tuple[ChangedPages, Scan]:
    """Under a reader's lock, nothing reaches the file but the pages of the log, which are laid over it anyway."""
    # The files outlast the connection, since closing one drops all of this process's locks on it.
    with ExitStack() as files, closing(apsw.Connection(str(path))) as reader:
        reader.set_busy_timeout(_PATIENCE)
        reader.execute("begin")
        count, page_size, mode = (reader.pragma(name) for name in ("page_count", "page_size", "journal_mode"))
        log = None
        if mode == "wal":
            index = files.enter_context(Path(f"{reader.filename}-shm").open("rb"))
            log = _logged(Path(reader.filename_wal), index.fileno(), page_size)
        size, logged = log or (count * page_size, {})
        file = files.enter_context(path.open("rb")).fileno()
        scan = scanner.scan(file, sure_stamp(file, work), last)
        pages = {offset: page for offset, page in scanner.pages(file, scan, page_size) if offset < size} | logged
    if mode == "wal" and 0 in pages:  # an overlay has no log
        pages[0] = pages[0][:18] + b"\1\1" + pages[0][20:]
    return ChangedPages(size, pages), scan.including(logged)  # a checkpoint may be writing those


def _logged(log: Path, index: int, page_size: int, tries: int = 100) -> ChangedPages | None:
    """The committed pages of a write-ahead log, if it has any."""
    headers = os.pread(index, 2 * _LOG_INDEX.size, 0)  # two copies, which differ while they are being written
    frames, count = _LOG_INDEX.unpack_from(headers)
    pages = {}
    with log.open("rb") as file:
        file.seek(_LOG_HEADER)
        for _ in range(frames):
            number = int.from_bytes(file.read(_FRAME_HEADER)[:4])
            pages[(number - 1) * page_size] = file.read(page_size)
    if headers[: _LOG_INDEX.size] != headers[_LOG_INDEX.size :] or headers[_SALT] != os.pread(index, 40, 0)[_SALT]:
        if not tries:
            raise apsw.BusyError("the log's index is half written")
        time.sleep(0.001)
        return _logged(log, index, page_size, tries - 1)
    return ChangedPages(count * page_size, pages) if frames else None


def _unlocked(path: Path, folder: Path) -> Path:
    """A copy of the files as they are. Opening it plays the log, or undoes what the journal holds."""
    raw = folder / "raw.db"
    for suffix in ("", "-journal", "-wal"):
        with suppress(FileNotFoundError):
            shutil.copyfile(f"{path}{suffix}", f"{raw}{suffix}")
    return raw


def _back_up(path: Path, target: Path) -> None:
    target.unlink(missing_ok=True)
    with closing(apsw.Connection(str(path))) as source, closing(apsw.Connection(str(target))) as copy:
        source.set_busy_timeout(_PATIENCE)
        copy.execute("pragma synchronous = off; pragma journal_mode = off").fetchall()
        with copy.backup("main", source, "main") as backup:
            backup.step()
