"""Talking to the runner, and forking when it asks. Other Pythons load it, so it needs only the standard library."""

import gc
import os
import pickle
import signal
import socket
import struct
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn, Self

LENGTH = struct.Struct("!Q")
COPY_NUMBER = struct.Struct("!Q")  # sent with a socket and a log to fork that copy, and alone to end it


class Channel:
    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self.socket = socket.socket(fileno=descriptor)
        self._reader = self.socket.makefile("rb")

    @classmethod
    def from_stdin(cls) -> Self:
        channel = cls(os.dup(0))
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        return channel

    def send(self, answer: object, fault: str | None = None) -> None:
        data = pickle.dumps((fault, answer), 5)
        self.socket.sendall(LENGTH.pack(len(data)) + data)

    def receive(self) -> Any:
        header = self._reader.read(LENGTH.size)
        if not header:
            _kill_children(os.getpid())  # once this process is gone, the template cannot find them
            os._exit(0)
        return pickle.loads(self._reader.read(*LENGTH.unpack(header)))

    def close(self) -> None:
        self._reader.close()
        self.socket.close()


def _kill_children(pid: int) -> None:
    """Where /proc does not list them, they go with the template's process group, at the end of the run."""
    with suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(OSError):
                for child in (thread / "children").read_text().split():
                    _kill_with_children(int(child))


def _kill_with_children(pid: int) -> None:
    with suppress(OSError):
        os.kill(pid, signal.SIGSTOP)
        _kill_children(pid)
        os.kill(pid, signal.SIGKILL)


def serve_forks(control: Channel, work: Callable[[Channel], None]) -> NoReturn:
    """A copy is reaped only after the request to end it, so its process id cannot have passed to another."""
    copies: dict[bytes, int] = {}
    dying: list[int] = []
    gc.freeze()
    while True:
        number, descriptors, _, _ = socket.recv_fds(control.socket, COPY_NUMBER.size, 2)
        if not number:
            os.killpg(0, signal.SIGKILL)
        if not descriptors:
            _kill_with_children(copies[number])
            dying = [pid for pid in (*dying, copies.pop(number)) if not os.waitpid(pid, os.WNOHANG)[0]]
            continue
        pid = os.fork()
        if pid:
            copies[number] = pid
            for descriptor in descriptors:
                os.close(descriptor)
        else:
            try:
                control.close()
                os.dup2(descriptors[1], 1)
                os.dup2(descriptors[1], 2)
                gc.enable()
                work(Channel(descriptors[0]))
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
