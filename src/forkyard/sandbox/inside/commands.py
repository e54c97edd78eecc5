"""Running one command: its input, output and terminal, its time limit, and the end of its whole tree."""

import fcntl
import json
import os
import re
import select
import signal
import struct
import termios
import time
import warnings  # noqa: F401  (os.execvpe would import it inside)
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from . import linux, users
from .descriptors import memfd_create
from .frames import CHUNK, DATA, ERRORS, FramePipe, Message
from .output import Capped

_GRACE = 0.05  # seconds for which output is still taken once the command has ended
_LONGEST_ARGUMENT = 100_000
_DESCRIPTORS = 32  # more than a command takes
_NO_TERMINAL = re.compile(r"\A(bash: (cannot set terminal process group|no job control).*\n)+|^(logout|exit)\n\Z", re.M)
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
# Called in a command's process, just before it starts. A container needs none, as its engine sets the limits.
Confine = Callable[[], None] | None


class Command:
    """It is cancelled by SIGUSR1 or, unless it is `detached`, when the connection closes."""

    def __init__(self, link: FramePipe, request: Message, confine: Confine, detached: bool = False) -> None:
        self.link, self.request, self.confine, self.detached = link, request, confine, detached
        self.kept = {kind: Capped(request.get("max_output", 0)) for kind in (DATA, ERRORS)}
        self.ended: str | None = None
        self.status: int | None = None
        self.last = bool(request.get("size"))  # this process must serve no other
        self.pipes: dict[int, bytes] = {}
        self.pending = bytearray(request.get("stdin", "").encode("latin-1"))
        self.input_ends = not request.get("size")
        signal.signal(signal.SIGALRM, lambda *_: self.end("timed_out"))
        signal.signal(signal.SIGUSR1, lambda *_: self.end("cancelled"))

    def end(self, why: str) -> None:
        """It runs as a signal handler, so that a reader who has stalled cannot put off the time limit."""
        if self.status is None:
            self.ended = self.ended or why
            linux.kill_descendants()

    def run(self) -> Message:
        started = time.monotonic()
        if not self.ended:
            self._start()
            self._pump()
        text = {kind: kept.text() for kind, kept in self.kept.items()}
        return {
            "exit_code": 124 if self.ended == "timed_out" else -signal.SIGKILL if self.ended else self.status,
            "stdout": text[DATA],
            "stderr": _NO_TERMINAL.sub("", text[ERRORS]) if self.request.get("login") else text[ERRORS],
            "dropped": sum(kept.dropped for kept in self.kept.values()),
            "seconds": time.monotonic() - started,
            **({self.ended: True} if self.ended else {}),
        }

    def linger(self) -> None:
        """Read on for what the command left in the background, which a closed pipe would kill."""
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        self._reap()
        while self.pipes and not self.request.get("size"):
            for pipe in select.select(self.pipes, [], [])[0]:
                self._read(pipe)

    def clear_away(self) -> bool:
        """Make this process fit for another command, unless something of this one is left."""
        if self.last or self.ended or self.pipes or self._reap():
            return False
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.set_wakeup_fd(-1)
        os.closerange(3, self.link.inward)
        os.closerange(self.link.inward + 1, _DESCRIPTORS)
        return True

    def _start(self) -> None:
        linux.adopt_orphans()
        self.woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        size = self.request.get("size")
        if size:
            self.input, theirs = os.openpty()
            self.pipes = {self.input: DATA}
            streams = [theirs] * 3
            self._resize(size)
        else:
            (stdin, self.input), (out, stdout), (err, stderr) = os.pipe(), os.pipe(), os.pipe()
            self.pipes = {out: DATA, err: ERRORS}
            streams = [stdin, stdout, stderr]
        begun, beginning = os.pipe()
        if self.confine:
            pid = os.fork() or _exec(self.request, streams, self.confine)
        else:
            with linux.expendable_children():
                pid = _spawn(self.request, streams) or os.fork() or _exec(self.request, streams, lambda: None)
        self.pid = pid
        for stream in {*streams, beginning}:
            os.close(stream)
        os.set_blocking(self.input, False)
        signal.setitimer(signal.ITIMER_REAL, self.request.get("timeout") or 0)
        if self.ended:  # while it was starting
            linux.kill_descendants()
        if size:
            os.read(begun, 1)  # it closes as the program starts; a signal before that would be lost
            self.link.tell(pid=pid)

    def _pump(self) -> None:
        until = float("inf")
        while self.status is None or (self.pipes and time.monotonic() < until):
            if self.input_ends and not self.pending:
                self.input_ends = False
                os.close(self.input)
            listened = [] if self.detached or len(self.pending) > 1 << 24 else [self.link.inward]
            patience = None if self.status is None else max(until - time.monotonic(), 0)
            writers = [self.input] if self.pending else []
            ready, room, _ = select.select([self.woken, *self.pipes, *listened], writers, [], patience)
            if self.woken in ready:
                os.read(self.woken, CHUNK)
                self._reap()
            if room:
                self._feed()
            self._relay(ready)
            if self.status is not None and until == float("inf"):
                # What it wrote before it ended is all in the pipes, however slowly the reader takes it.
                for _ in range(32):
                    self._relay(select.select(self.pipes, [], [], 0)[0])
                until = time.monotonic() + _GRACE

    def _relay(self, ready: list[int]) -> None:
        try:
            for pipe, kind in [(pipe, kind) for pipe, kind in self.pipes.items() if pipe in ready]:
                data = self._read(pipe)
                self.kept[kind].add(data)
                if data and self.request.get("stream") and not self.detached:
                    self.link.send(kind, data)
            if self.link.inward in ready:
                self._handle_frame(*self.link.receive())
        except ConnectionError:
            self.detached = True
            self.end("cancelled")

    def _read(self, pipe: int) -> bytes:
        try:
            data = os.read(pipe, CHUNK)
        except BlockingIOError:
            return b""
        except OSError:  # a terminal that nobody holds
            data = b""
        if not data:
            del self.pipes[pipe]
        return data

    def _feed(self) -> None:
        try:
            del self.pending[: os.write(self.input, self.pending[:CHUNK])]
        except BlockingIOError:
            pass
        except OSError:
            self.pending.clear()

    def _handle_frame(self, kind: bytes, payload: bytes) -> None:
        if kind == DATA:
            if self.request.get("size"):
                self.pending += payload
            return
        control = json.loads(payload)
        if "size" in control:
            self._resize(control["size"])
        elif "signal" in control:
            with suppress(OSError):
                for group in {self.pid, os.tcgetpgrp(self.input) or self.pid}:
                    os.killpg(group, signal.Signals[f"SIG{control['signal']}"])
        else:
            self.end("cancelled")

    def _resize(self, size: list[int]) -> None:
        fcntl.ioctl(self.input, termios.TIOCSWINSZ, struct.pack("4H", *size, 0, 0))

    def _reap(self) -> bool:
        """Whether a child is left."""
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.pid:
                    self.status = os.waitstatus_to_exitcode(ended[1])
            return True
        return False


def _spawn(request: Message, streams: list[int]) -> int | None:
    """A shell, without the cost of copying this process. All else, and naming a failure, is left to `_exec`."""
    if request.get("size") or request.get("user") or not isinstance(request["command"], str):
        return None
    with suppress(OSError, ValueError, NotImplementedError):  # conda's Python has no `setsid` here
        argv = _arguments(request["command"], request.get("login", False))
        here = os.getcwd()
        copies = [(os.POSIX_SPAWN_DUP2, stream, number) for number, stream in enumerate(streams)]
        os.chdir(request.get("cwd") or ".")
        try:
            return os.posix_spawn(
                argv[0], argv, request["env"], file_actions=copies, setsid=True, setsigdef=_IGNORED_BY_PYTHON
            )
        finally:
            with suppress(OSError):  # the command may have removed it already
                os.chdir(here)
    return None


def _exec(request: Message, streams: list[int], confine: Callable[[], None]) -> NoReturn:
    status, subject = 126, "the command"
    try:
        os.setsid()
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
        if request.get("size"):
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        for number in _IGNORED_BY_PYTHON:
            signal.signal(number, signal.SIG_DFL)
        argv = _arguments(request["command"], request.get("login", False))
        confine()
        subject = request.get("cwd") or "."
        os.chdir(subject)
        if request.get("user"):
            subject = "the user"
            users.become(request["user"], request["env"])
        status, subject = 127, argv[0]
        os.execvpe(argv[0], argv, request["env"])
    except Exception as error:
        os.write(2, f"{subject}: {getattr(error, 'strerror', None) or error}\n".encode(errors="replace"))
    finally:
        os._exit(status)


def _arguments(command: str | list[str], login: bool) -> list[str]:
    bash = next(
        (path for path in ("/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash") if os.access(path, os.X_OK)), ""
    )
    shell = [bash or "/bin/sh", ("-lic" if bash else "-lc") if login else "-c"]
    if isinstance(command, list):
        return [*shell, 'exec "$@"', "sh", *command] if login else command
    script = command.encode(errors="replace")
    if len(script) > _LONGEST_ARGUMENT:
        held = memfd_create("command", inheritable=True)
        os.write(held, script)
        return [*shell, f". /proc/self/fd/{held}"]
    return [*shell, command]
