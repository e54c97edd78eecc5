"""Serving a connection, in a process that is already in the sandbox."""

import json
import os
import resource
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, NoReturn

from . import activity, bridge, changes, files, jobs, linux
from .commands import Command, Confine
from .frames import FramePipe, Message


class Setting(NamedTuple):
    """What the runtime decides, and no request can change."""

    env: dict[str, str]  # the image's
    workdir: str
    file_size: int | None = None
    confine: Confine = None
    born: int = 0  # when the sandbox started, in nanoseconds
    port: int | None = None  # at which supervisors are asked for


def serve(link: FramePipe, setting: Setting, again: bool = False) -> NoReturn:
    """Greet, take a request, and end with a message that has `done` or `errno`.

    With `again`, a command that leaves nothing behind ends its message with that word, and another request may follow.
    """
    try:
        _settle(setting)
        link.tell()
        answer, command = _take(link, setting)
        while again and command and command.clear_away():
            link.tell(done=True, **answer, again=True)
            answer, command = _take(link, setting)
        linux.rename(linux.DONE)
        with suppress(OSError):
            link.tell(done=True, **answer)
            while "errno" in answer:  # closing on content that is still coming would lose the answer
                link.receive()
        link.close()
        if command:
            command.linger()
    finally:
        os._exit(0)


def _settle(setting: Setting) -> None:
    sys.path.clear()
    sys.meta_path.clear()
    linux.hide()
    linux.rename("forkyard")
    os.umask(0o022)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):  # a stray `kill -1` spares it
        signal.signal(number, lambda *_: None)
    if setting.file_size:
        resource.setrlimit(resource.RLIMIT_FSIZE, (setting.file_size, setting.file_size))


def _take(link: FramePipe, setting: Setting) -> tuple[Message, Command | None]:
    while not (request := json.loads(link.receive()[1])):  # an empty one asks for the greeting again
        link.tell()
    try:
        return _answer(link, request, setting)
    except ConnectionError:
        raise
    except OSError as error:
        return {"errno": error.errno, "cause": error.strerror, "path": error.filename}, None
    except Exception as error:
        return {"errno": None, "cause": repr(error), "path": None}, None


def _answer(link: FramePipe, request: Message, setting: Setting) -> tuple[Message, Command | None]:
    os.chdir("/")
    try:
        workdir = request.get("workdir") or setting.workdir
        os.makedirs(workdir, exist_ok=True)
        os.chdir(workdir)
    except OSError:  # what depends on it then fails, naming it
        for key in {"cwd", "path"} & request.keys():
            request[key] = os.path.join(workdir, request[key] or "")
    request["env"] = setting.env | request.get("env", {})
    match request["do"]:
        case "run":
            command = Command(link, request, setting.confine)
            return command.run(), command
        case "run_job":
            record, command = jobs.run(link, request, setting.confine)
            return {"job": record}, command
        case "find_job":
            return {"job": jobs.find(request["job"], request["cancel"])}, None
        case "send_changes":
            return files.send_tree(link, {"path": "/", "since": setting.born}), None
        case "activity":
            return activity.describe(setting.port), None
        case "kill_all":
            with suppress(ProcessLookupError):
                os.kill(-1, signal.SIGKILL)  # every process of this namespace but its first and this one
            return {}, None
    return _SIMPLE[request["do"]](link, request), None


_SIMPLE: dict[str, Callable[[FramePipe, Message], Message]] = {
    "read": files.read,
    "write": files.write,
    "list": files.listing,
    "remove": files.remove,
    "send_tree": files.send_tree,
    "take_tree": files.take_tree,
    "share": files.share,
    "find_account": files.find_account,
    "listen": bridge.listen,
    "dial": bridge.dial,
    "survey": changes.survey,
    "examine": changes.examine,
    "clear": changes.clear,
    "watch": changes.watch,
}
