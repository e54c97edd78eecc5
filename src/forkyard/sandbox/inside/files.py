"""Reading and writing the sandbox's files. Paths and links resolve inside it, since this process is there."""

import errno
import os
import stat
from contextlib import suppress

from . import trees, users
from .frames import CHUNK, DATA, FramePipe, Message


def read(link: FramePipe, request: Message) -> Message:
    with open(ordinary(request["path"], os.O_RDONLY), "rb") as file:
        if os.fstat(file.fileno()).st_size > request["limit"]:
            raise OSError(errno.EFBIG, f"the file is larger than {request['limit']} bytes")
        while data := file.read(CHUNK):
            link.send(DATA, data)
    return {}


def write(link: FramePipe, request: Message) -> Message:
    with suppress(FileExistsError):  # opening names the cause
        os.makedirs(os.path.dirname(request["path"]) or ".", exist_ok=True)
    with open(ordinary(request["path"], os.O_WRONLY | os.O_CREAT), "wb") as file:
        file.truncate()
        while data := link.receive()[1]:
            file.write(data)
        if request.get("mode") is not None:
            os.fchmod(file.fileno(), request["mode"])
    return {}


def listing(link: FramePipe, request: Message) -> Message:
    entries = []
    for name in sorted(os.listdir(request["path"])):
        with suppress(FileNotFoundError):
            path = os.path.join(request["path"], name)
            status = (os.stat if os.path.exists(path) else os.lstat)(path)
            kind = "directory" if stat.S_ISDIR(status.st_mode) else "file"
            shown = name.encode(errors="replace").decode()
            entries.append({"name": shown, "type": kind, "size": status.st_size, "modified": status.st_mtime})
    return {"entries": entries}


def remove(link: FramePipe, request: Message) -> Message:
    trees.remove(request["path"])
    return {}


def share(link: FramePipe, request: Message) -> Message:
    """Make a folder in which every user may write."""
    os.makedirs(request["path"], exist_ok=True)
    os.chmod(request["path"], 0o777)
    return {}


def find_account(link: FramePipe, request: Message) -> Message:
    try:
        return users.find_account(request["user"])._asdict()
    except LookupError as error:
        raise OSError(errno.EINVAL, str(error), request["user"]) from None


def send_tree(link: FramePipe, request: Message) -> Message:
    since = request.get("since", 0)
    for frame in trees.walk(request["path"], since, mounts() if since else (), request.get("owners", False)):
        link.send(*frame)
    return {}


def take_tree(link: FramePipe, request: Message) -> Message:
    writer = trees.TreeWriter(request["path"], trusted=True, skipped=mounts())
    writer.through_links = request.get("through_links", False)
    while (frame := link.receive())[1]:
        writer.take(*frame)
    writer.finish()
    return {}


def ordinary(path: str, flags: int) -> int:
    """A pipe or a device could block or never end, and /proc/self is the supervisor."""
    descriptor = os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, 0o666)
    status = os.fstat(descriptor)
    if stat.S_ISDIR(status.st_mode):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    if not stat.S_ISREG(status.st_mode) or status.st_dev == os.stat("/proc").st_dev:
        raise OSError(errno.EINVAL, "Not an ordinary file")
    return descriptor


def mounts() -> set[str]:
    with open("/proc/self/mountinfo", "rb") as file:
        return {os.fsdecode(line.split()[4]).replace("\\040", " ") for line in file} - {"/"}
