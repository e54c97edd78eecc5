"""The parent of a runtime's bubblewrap sandboxes. It starts them, and forks a supervisor into one for each request.

Orders come on the socket that is its standard input. When that closes, for whatever reason, every sandbox ends with it.
"""

import json
import os
import resource
import signal
import socket
from contextlib import suppress
from functools import partial

from . import linux
from .frames import FramePipe, Message
from .supervisor import Setting, serve


def main() -> None:
    orders = socket.socket(fileno=os.dup(0))
    os.dup2(1, 0)
    linux.adopt_orphans()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        data, descriptors, _, _ = socket.recv_fds(orders, 1 << 20, 2)
        if not data:
            os.killpg(0, signal.SIGKILL)  # with those that are still starting
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        with suppress(OSError):  # the caller sees its connection close
            order = json.loads(data)
            if "argv" in order:
                streams = [(os.POSIX_SPAWN_DUP2, descriptors[0], number) for number in range(4)]
                os.posix_spawn(order["argv"][0], order["argv"], {}, file_actions=streams, setsigdef=[signal.SIGCHLD])
            elif not os.fork():
                try:
                    orders.close()
                    _enter(order, *descriptors)
                finally:
                    os._exit(0)
        for descriptor in descriptors:
            os.close(descriptor)


def _enter(order: Message, connection: int, pidfd: int) -> None:
    groups = [os.open(path, os.O_WRONLY) for path in order["cgroups"]]
    linux.enter(pidfd, order["own_network"])
    os.close(pidfd)
    if not os.fork():
        os.setsid()
        setting = Setting(order["env"], order["workdir"], order["file_size"], partial(_confine, order, groups))
        serve(FramePipe(connection, connection), setting)


def _confine(order: Message, groups: list[int]) -> None:
    for group in groups:
        os.write(group, b"0")
    for name, limit in order["rlimits"].items():
        kind = getattr(resource, name)
        hard = resource.getrlimit(kind)[1]
        resource.setrlimit(kind, (limit if hard < 0 else min(limit, hard),) * 2)
    if order["cores"]:
        os.sched_setaffinity(0, order["cores"])


if __name__ == "__main__":
    main()
