"""A program that stops before its first line, imports its libraries, and forks a copy to go on for each attempt.

Its standard input is a socket, over which come descriptors for each copy: a link, a file with its arguments and
variables, and its streams. It sends the copy's process id and exit status on the link, and kills it when that closes.
"""

from __future__ import annotations

import gc
import json
import os
import select
import signal
import socket
import sys
from contextlib import suppress
from typing import NoReturn

from .. import confined
from . import imports
from .preloading import PLACEHOLDER, Preloader


def serve() -> None:
    """Returns only in a copy."""
    control = socket.socket(fileno=os.dup(0))
    changed = _warm_up(control)
    gc.freeze()
    request, *descriptors = _fork_on_request(control)
    os.setsid()
    with open(request, "rb") as file:
        command, variables = json.load(file)
    for number, descriptor in enumerate(descriptors[:3]):
        os.dup2(descriptor, number)
        os.close(descriptor)
    for name in changed:
        imports.variables().pop(os.fsencode(name), None)
    os.environ.update(variables)
    sys.pycache_prefix = variables.get("PYTHONPYCACHEPREFIX") or sys.pycache_prefix
    count = len(sys.argv) - 1
    for words in (sys.argv, getattr(sys, "orig_argv", [])) if count else ():
        words[-count:] = command[-count:]
    if descriptors[3:]:
        confined.enter(socket.socket(fileno=descriptors[3]))


def _send(link: socket.socket, message: object) -> None:
    with suppress(OSError):  # the runner has closed it
        link.sendall(f"{json.dumps(message)}\n".encode())


def _warm_up(control: socket.socket) -> list[str]:
    """Returns the variables that it made up, in place of those that the program sets before it imports a library."""
    with control.makefile("rb") as reader:
        expected, changed, is_confined = json.loads(reader.readline())

    def give_up(cause: str, modules: list[str]) -> NoReturn:
        _send(control, [cause, modules, 0])
        os._exit(0)

    if is_confined:
        confined.leave_network()
    confined.end_with_parent(True)  # an import may hang. Later it must outlive the runner, to end the copies
    if len(os.listdir("/proc/self/task")) > 1:
        give_up("has a thread from its start", [])
    imports.variables().update(dict.fromkeys(map(os.fsencode, changed), PLACEHOLDER.encode()))
    Preloader(expected, is_confined, give_up).load()
    confined.end_with_parent(False)
    _send(control, ["", [], len(sys.argv) - 1])
    return list(changed)


def _fork_on_request(control: socket.socket) -> list[int]:
    """A copy is reaped only once its link is closed, so its process id cannot have passed to another."""
    copies: dict[socket.socket, int] = {}
    running: set[socket.socket] = set()
    woken, waker = socket.socketpair()
    waker.setblocking(False)
    signal.set_wakeup_fd(waker.fileno())
    handler = signal.signal(signal.SIGCHLD, lambda *_: None)
    try:
        while True:
            ready = _readable([control, woken, *copies])
            if woken in ready:
                woken.recv(4096)
            for link in ready & copies.keys():
                _kill(copies[link])
                os.waitpid(copies.pop(link), 0)
                running.discard(link)
                link.close()
            running = {link for link in running if not _reported_its_end(link, copies[link])}
            if control in ready:
                _, descriptors, _, _ = socket.recv_fds(control, 1, 6)
                if not descriptors:
                    raise SystemExit  # the runner has gone
                link = socket.socket(fileno=descriptors.pop(0))
                pid = os.fork()
                if not pid:
                    break
                copies[link] = pid
                running.add(link)
                _send(link, pid)
                for descriptor in descriptors:
                    os.close(descriptor)
    except BaseException:
        for pid in copies.values():
            _kill(pid)
        raise
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, handler)
    for one in (control, woken, waker, link, *copies):
        one.close()
    return descriptors


def _readable(sockets: list[socket.socket]) -> set[socket.socket]:
    poll = select.poll()
    for one in sockets:
        poll.register(one, select.POLLIN)
    ready = dict(poll.poll())
    return {one for one in sockets if one.fileno() in ready}


def _kill(pid: int) -> None:
    os.kill(pid, signal.SIGKILL)  # it may not have its session yet
    with suppress(OSError):
        os.killpg(pid, signal.SIGKILL)


def _reported_its_end(link: socket.socket, pid: int) -> bool:
    end = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    if end:
        _send(link, end.si_status if end.si_code == os.CLD_EXITED else -end.si_status)
    return bool(end)
