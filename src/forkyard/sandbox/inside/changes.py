"""Seeing what has become of the sandbox's files, with none of its programs."""

import errno
import os
import select
import stat
import struct
import time
from _blake2 import blake2b  # hashlib would bring OpenSSL into the kit
from collections.abc import Iterator
from contextlib import ExitStack, suppress

from . import files, linux, trees
from .frames import CHUNK, FramePipe, Message

FILE_CLOCK = 5  # CLOCK_REALTIME_COARSE, which no later file time precedes
_BATCH, _LONGEST_TEXT = 5_000, 4 << 20
_EVENT = struct.Struct("iIII")
_ATTRIB, _CLOSE_NOWRITE, _OPEN, _MOVED, _CREATE, _DELETE, _SELF = 0x4, 0x10, 0x20, 0xC0, 0x100, 0x200, 0xC00
_LOST = 0x4000
_CLOSE_WRITE = 0x8  # not counted, but without it the kernel would merge two openings that have yet to be read


def survey(link: FramePipe, request: Message) -> Message:
    """Each path's kind, in batches. `touched` has those whose change time, which cannot be set back, is recent."""
    now = time.clock_gettime_ns(FILE_CLOCK)
    batch = []
    for path, kind, changed in _entries(files.mounts()):
        batch.append((path, kind, changed >= request["since"]))
        if len(batch) == _BATCH:
            link.tell(entries=batch)
            batch.clear()
    return {"entries": batch, "time": now}


def _entries(mounts: set[str]) -> Iterator[tuple[str, str, int]]:
    pending = ["/"]
    with ExitStack() as modes:
        while pending:
            path = pending.pop()
            if path in mounts:
                yield path, "mount", 0
                continue
            with suppress(OSError):  # such as a path that is too long
                status = os.lstat(path)
                if stat.S_ISLNK(status.st_mode):
                    yield path, f"link:{os.readlink(path)}", status.st_ctime_ns
                elif not stat.S_ISDIR(status.st_mode):
                    yield path, "program" if status.st_mode & 0o111 else "file", status.st_ctime_ns
                else:
                    yield path, "folder", 0
                    if status.st_mode & 0o500 != 0o500:
                        os.chmod(path, status.st_mode | 0o500)
                        modes.callback(os.chmod, path, status.st_mode)
                    pending += [os.path.join(path, name) for name in os.listdir(path)]


def examine(link: FramePipe, request: Message) -> Message:
    """A hash of each of `paths`, and the start of those in `texts`. What cannot be read is left out."""
    texts = set(request["texts"])
    for path in request["paths"]:
        with suppress(OSError), open(files.ordinary(path, os.O_RDONLY), "rb") as file:
            head = file.read(_LONGEST_TEXT)
            digest = blake2b(head)
            while data := file.read(CHUNK):
                digest.update(data)
            text = head.decode(errors="surrogateescape") if path in texts else ""
            link.tell(path=path, content=[digest.hexdigest(), text, file.tell() == len(head), head.startswith(b"#!")])
    return {}


def clear(link: FramePipe, request: Message) -> Message:
    """Remove these paths, and leave their folders writable."""
    for path in request["paths"]:
        folder = os.path.dirname(path)
        if os.path.isdir(folder) and not os.access(folder, os.W_OK):
            os.chmod(folder, os.stat(folder).st_mode | 0o700)
        trees.remove(path)
    return {}


def watch(link: FramePipe, request: Message) -> Message:
    """Count what is done to each name in a folder, reading apart, until a frame comes. "" is the folder itself."""
    kinds = _ATTRIB | _CLOSE_WRITE | _CLOSE_NOWRITE | _OPEN | _MOVED | _CREATE | _DELETE | _SELF
    try:
        events = linux.notifications(request["path"], kinds)
    except OSError as error:
        if error.errno in (errno.EMFILE, errno.ENOSPC):
            raise OSError(error.errno, "no more folders can be watched; raise the fs.inotify sysctls") from None
        raise
    link.tell()
    counts: dict[str, int] = {}
    while link.inward not in select.select([events, link.inward], [], [])[0]:
        _count(os.read(events, CHUNK), counts)
    link.receive()
    with suppress(BlockingIOError):
        for _ in range(64):  # more than the kernel queues
            _count(os.read(events, CHUNK), counts)
    return {"counts": counts}


def _count(data: bytes, counts: dict[str, int]) -> None:
    start = 0
    while start < len(data):
        _, kind, _, size = _EVENT.unpack_from(data, start)
        start += _EVENT.size + size
        name = os.fsdecode(data[start - size : start].rstrip(b"\0"))
        if not kind & _CLOSE_WRITE and (name or kind & (_ATTRIB | _SELF | _LOST)):
            counts[name] = counts.get(name, 0) + (-1 if kind & _CLOSE_NOWRITE else 1)
