"""The parent of a runtime's bubblewrap sandboxes. It starts them, and forks a supervisor into one for each request.

Requests come on the socket that is its standard input. When that closes, for any reason, every sandbox ends with it.
"""

import json
import os
import resource
import signal
import socket
from contextlib import suppress
from functools import partial

from . import linux, users
from .frames import FramePipe, Message
from .supervisor import Setting, serve


def main() -> None:
    control = socket.socket(fileno=os.dup(0))
    os.dup2(1, 0)
    linux.adopt_orphans()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        data, descriptors, _, _ = socket.recv_fds(control, 1 << 20, 2)
        if not data:
            os.killpg(0, signal.SIGKILL)  # with those that are still starting
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        with suppress(OSError):  # the caller sees its connection close
            request = json.loads(data)
            if "argv" in request and not request["users"]:
                streams = [(os.POSIX_SPAWN_DUP2, descriptors[0], number) for number in range(4)]
                os.posix_spawn(
                    request["argv"][0], request["argv"], {}, file_actions=streams, setsigdef=[signal.SIGCHLD]
                )
            elif not os.fork():
                try:
                    control.close()
                    if "argv" in request:
                        _start_with_users(request, *descriptors)
                    else:
                        _enter(request, *descriptors)
                finally:
                    os._exit(0)
        for descriptor in descriptors:
            os.close(descriptor)


def _start_with_users(request: Message, line: int) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for number in range(4):
        os.dup2(line, number)
    try:
        users.unshare(users.IdMaps(*request["users"]))
        os.execve(request["argv"][0], request["argv"], {})
    except OSError as error:
        os.write(2, f"bwrap: {error}".encode())


def _enter(request: Message, connection: int, pidfd: int) -> None:
    groups = [os.open(path, os.O_WRONLY) for path in request["cgroups"]]
    linux.enter(pidfd, request["own_network"], bool(request["users"]))
    if request["users"] and users.IdMaps(*request["users"]).single:
        linux.ignore_id_changes()
    os.close(pidfd)
    if not os.fork():
        os.setsid()
        setting = Setting(request["env"], request["workdir"], request["file_size"], partial(_confine, request, groups))
        serve(FramePipe(connection, connection), setting)


def _confine(request: Message, groups: list[int]) -> None:
    for group in groups:
        os.write(group, b"0")
    for name, limit in request["rlimits"].items():
        kind = getattr(resource, name)
        hard = resource.getrlimit(kind)[1]
        resource.setrlimit(kind, (limit if hard < 0 else min(limit, hard),) * 2)
    if request["cores"]:
        os.sched_setaffinity(0, request["cores"])


if __name__ == "__main__":
    main()
