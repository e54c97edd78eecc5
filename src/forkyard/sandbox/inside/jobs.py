"""Commands that outlive their connection. They queue, and keep their records, in the sandbox itself."""

import json
import os
import signal
import time
from contextlib import suppress

from . import linux
from .commands import Command, Confine
from .frames import FramePipe, Message

_FOLDER = "/dev/shm/.forkyard-jobs"
_QUEUE = ".queue"  # a folder of its own, which stays quick to list as records gather
_KEPT_BYTES, _KEPT_SECONDS = 16 << 20, 3600


def run(link: FramePipe, request: Message, confine: Confine) -> tuple[Message, Command]:
    command = Command(link, request, confine, detached=True)
    id = request["job"]
    record = {**request["record"], "created_at": time.time(), "pid": os.getpid()}
    ticket = f"{_QUEUE}/{time.monotonic_ns():020}-{os.getpid()}.turn"
    _save(ticket, {})
    started = {} if _waiting(ticket) else {"started_at": time.time()}
    _save(id, record | started)
    with suppress(ConnectionError):
        link.tell(job=record)
    while not started and not command.ended and _waiting(ticket):
        time.sleep(0.005)
    record |= started or {"started_at": time.time()}
    if not started:
        _save(id, record)
    record = record | {"result": command.run(), "completed_at": time.time()}
    saved = _save(id, record)
    command.last = True
    with suppress(OSError):
        os.unlink(f"{_FOLDER}/{ticket}")
        command.last = not saved or os.access(f"{_FOLDER}/{id}-cancel", os.F_OK)
        _sweep()
    return record, command


def find(id: str, cancel: bool) -> Message | None:
    if cancel:  # first, so that a signal that comes late finds no other job in that process
        _save(f"{os.path.basename(id)}-cancel", {})
    try:
        with open(f"{_FOLDER}/{os.path.basename(id)}", "rb") as file:
            record: Message = json.loads(file.read())
    except (OSError, ValueError):
        return None
    if "pid" not in record:
        return None
    if "result" not in record and not _alive(record["pid"]):
        return record | {"lost": True}
    if "result" not in record and cancel:
        with suppress(OSError):
            os.kill(record["pid"], signal.SIGUSR1)
    return record


def _waiting(ticket: str) -> bool:
    ahead = [name for name in _names(_QUEUE) if name.endswith(".turn") and f"{_QUEUE}/{name}" < ticket]
    return any(_alive(int(name[21:-5])) for name in ahead)


def _alive(pid: int) -> bool:
    with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
        name, state = file.read().split()[1:3]
        return name.startswith(b"(forkyard") and linux.DONE.encode() not in name and state != b"Z"
    return False


def _names(folder: str = "") -> list[str]:
    with suppress(OSError):
        return os.listdir(f"{_FOLDER}/{folder}")
    return []


def _save(name: str, record: Message) -> bool:
    """A full or removed folder costs only the record."""
    with suppress(OSError):
        queue = f"{_FOLDER}/{_QUEUE}"
        if not os.access(queue, os.F_OK):
            os.makedirs(queue, exist_ok=True)
        partial = f"{_FOLDER}/{name}.partial"
        with open(partial, "wb") as file:
            file.write(json.dumps(record).encode())
        os.replace(partial, f"{_FOLDER}/{name}")
        return True
    return False


def _sweep() -> None:
    if os.urandom(1)[0] % 16 and os.statvfs(_FOLDER).f_bavail * 2 > os.statvfs(_FOLDER).f_blocks:
        return
    room = _KEPT_BYTES
    files = [(os.stat(path), path) for path in (f"{_FOLDER}/{name}" for name in _names())]
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
        room -= max(status.st_size, 4096)
        if "." not in os.path.basename(path) and (room < 0 or status.st_mtime < time.time() - _KEPT_SECONDS):
            os.unlink(path)
