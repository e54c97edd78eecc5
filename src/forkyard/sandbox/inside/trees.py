"""A folder as a stream of frames, and back. Links are copied, never followed. Both sides of a sandbox use it."""

import errno
import json
import os
import stat
from collections.abc import Container, Iterator
from contextlib import nullcontext, suppress
from typing import BinaryIO

from .frames import CHUNK, DATA, Frame, Message, message


def walk(root: str, since: int = 0, skipped: Container[str] = (), owners: bool = False) -> Iterator[Frame]:
    """With `since`, only what changed after that time; a changed folder then lists its names, to show removals."""
    pending = [""]
    while pending:
        name = pending.pop()
        path = os.path.join(root, name) if name else root
        if path in skipped:
            continue
        with suppress(FileNotFoundError) if name else nullcontext():
            status = os.lstat(path) if name else os.stat(path)
            names = sorted(os.listdir(path)) if stat.S_ISDIR(status.st_mode) else []
            pending += [os.path.join(name, child) for child in reversed(names)]
            if status.st_ctime_ns < since:
                continue
            entry: Message = {"path": name, "mode": status.st_mode, "time": status.st_mtime_ns}
            if since or owners:
                entry["owner"] = [status.st_uid, status.st_gid]
            if since:
                entry["names"] = names
            if stat.S_ISLNK(status.st_mode):
                yield message(**entry, target=os.readlink(path))
            elif stat.S_ISDIR(status.st_mode):
                yield message(**entry)
            elif stat.S_ISREG(status.st_mode):
                with open(path, "rb") as file:
                    yield message(**entry)
                    while data := file.read(CHUNK):
                        yield DATA, data


def remove(path: str) -> None:
    """Whatever is there, read-only folders included."""
    pending = [path] if os.path.lexists(path) else []
    while pending:
        if not stat.S_ISDIR(os.lstat(pending[-1]).st_mode):
            os.unlink(pending.pop())
            continue
        os.chmod(pending[-1], 0o700)
        folder = pending[-1]
        names = os.listdir(folder)
        if names:
            pending += [os.path.join(folder, name) for name in names]
        else:
            os.rmdir(pending.pop())


class TreeWriter:
    """Writes what `walk` gives. Unless the stream is `trusted`, nothing is put, or left pointing, outside `root`."""

    def __init__(self, root: str, trusted: bool, skipped: Container[str] = ()) -> None:
        self.root, self.trusted, self.skipped = root, trusted, skipped
        self.through_links = False  # a folder goes into a link to one, as Debian's /bin is, and does not replace it
        self.entries: dict[str, Message] = {}
        self.file: BinaryIO | None = None

    def take(self, kind: bytes, payload: bytes) -> None:
        if kind == DATA and self.file:
            self.file.write(payload)
            return
        self.close()
        entry = json.loads(payload)
        name, mode = entry["path"], entry["mode"]
        parent, base = os.path.split(name)
        inside = base not in ("", ".", "..") and stat.S_ISDIR(self.entries.get(parent, {}).get("mode", 0))
        if not self.trusted and (name in self.entries or (name and not inside) or (stat.S_ISLNK(mode) and not name)):
            raise OSError(errno.EPERM, "the path leads out of the folder", name)
        self.entries[name], path = entry, self._path(name)
        if not name:
            os.makedirs(path if stat.S_ISDIR(mode) else os.path.dirname(path) or ".", exist_ok=True)
        follows = not name or (self.through_links and stat.S_ISDIR(mode))
        is_folder = os.path.isdir(path) and (follows or not os.path.islink(path))
        if is_folder and not stat.S_ISDIR(mode) and "names" not in entry:
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), path)
        if not (is_folder and stat.S_ISDIR(mode)):
            remove(path)
        if stat.S_ISLNK(mode):
            os.symlink(entry["target"], path)
        elif not stat.S_ISDIR(mode):
            self.file = open(path, "xb")  # noqa: SIM115
        elif not is_folder:
            os.mkdir(path)
        elif "names" in entry:
            for gone in (os.path.join(path, child) for child in set(os.listdir(path)) - set(entry["names"])):
                if gone not in self.skipped:
                    remove(gone)

    def finish(self) -> list[str]:
        """Set modes and times. Gives the links that were left out for pointing outside."""
        self.close()
        root = os.path.realpath(self.root)
        links = [name for name, entry in self.entries.items() if "target" in entry]
        outside = [n for n in links if os.path.commonpath([root, os.path.realpath(self._path(n))]) != root]
        outside = [] if self.trusted else outside
        for name in outside:
            os.unlink(self._path(name))
        for name, entry in reversed(self.entries.items()):
            if "owner" in entry and self.trusted:
                with suppress(OSError):
                    os.lchown(self._path(name), *entry["owner"])
            if not stat.S_ISLNK(entry["mode"]) and (name or not stat.S_ISDIR(entry["mode"])):
                os.chmod(self._path(name), entry["mode"] & (0o7777 if self.trusted else 0o777))
                os.utime(self._path(name), ns=(entry["time"], entry["time"]))
        return outside

    def close(self) -> None:
        file, self.file = self.file, None
        if file:
            file.close()

    def _path(self, name: str) -> str:
        return os.path.join(self.root, name) if name else self.root
