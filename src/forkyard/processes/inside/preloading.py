"""Importing libraries ahead of a program, and giving up at the first sign that a fork would not be as good as new."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from itertools import filterfalse
from traceback import walk_stack
from typing import Any, NoReturn

from . import imports
from .fingerprint import fingerprint
from .imports import Import

PLACEHOLDER = "forkyard-placeholder"  # stands for each value that is an attempt's own
_EFFECTS = {
    *("socket.connect", "socket.sendto", "socket.sendmsg", "socket.getaddrinfo", "socket.gethostbyname"),
    *("subprocess.Popen", "os.system", "os.exec", "os.fork", "os.posix_spawn", "os.chdir", "os.kill"),
    *("os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.link", "os.symlink", "os.truncate", "os.chmod"),
}


class Preloader(imports.Observer):
    def __init__(self, expected: Mapping[str, str], confined: bool, give_up: Callable[[str, list[str]], NoReturn]):
        """`expected` has the fingerprints from fresh starts. `give_up` gets the cause, and the modules to blame."""
        self._expected, self._confined, self._give_up = expected, confined, give_up
        self._folder = os.getcwd() + os.sep
        self._held = _held()

    def load(self) -> None:
        variables, path, writes_none = dict(imports.variables()), list(sys.path), sys.dont_write_bytecode
        imports.observer, sys.dont_write_bytecode = self, True
        sys.addaudithook(_audit)
        with imports.watching_variables(imports.note_read, imports.note_listed):
            for name in self._expected:
                try:
                    if name not in sys.modules:
                        import_module(name)
                except BaseException as error:
                    self._give_up(f"raises {type(error).__name__}", [name])
                if imports.variables() != variables or sys.path != path:
                    self._give_up("changes a variable or the path", [name])
        imports.observer, sys.dont_write_bytecode = imports.Observer(), writes_none
        if _placeholder_is_kept():
            self._give_up("keeps a value that is an attempt's own", [])

    def before(self, entry: Import) -> None:
        if entry.place and not entry.of_library:
            self._refuse("imports the user's code")

    def after(self, entry: Import, module: Any) -> None:
        if entry.place and fingerprint(entry, module) != self._expected.get(entry.name):
            self._refuse("loads otherwise than in a fresh start")
        if _held() != self._held:
            self._refuse("keeps a thread or an open file")

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        """It hears of each before it is done."""
        if event in _EFFECTS or (event == "sqlite3.connect" and arguments[0] != ":memory:"):
            if not _is_asking_the_system():
                self._refuse(f"calls {event}")
        elif event == "open" and not isinstance(arguments[0], int):
            path = os.path.abspath(os.fsdecode(arguments[0]))
            if arguments[2] & (os.O_WRONLY | os.O_RDWR) and path != os.devnull:
                self._refuse("writes a file")
            is_settings = os.path.basename(path).startswith(".env")  # a confined program has its own
            if self._confined if is_settings else path.startswith(self._folder) and not imports.is_library(path):
                self._refuse("reads one of the user's files")

    def _refuse(self, cause: str) -> NoReturn:
        self._give_up(cause, [entry.name for entry in imports.thread.imports])


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    """It cannot be taken off again, so in a fork it must cost little."""
    if type(imports.observer) is Preloader:
        imports.observer.audit(event, arguments)


def _is_asking_the_system() -> bool:
    """Python runs other programs to find a shared library, or the kind of processor."""
    return any(
        frame.f_globals.get("__name__") in ("ctypes.util", "platform") for frame, _ in walk_stack(sys._getframe())
    )


def _held() -> tuple[list[str], list[str]]:
    return os.listdir("/proc/self/task"), os.listdir("/proc/self/fd")


def _placeholder_is_kept() -> bool:
    """Anywhere but in the variables and the arguments, which each fork sets."""
    gc.collect()
    spared = imports.variables(), vars(sys.modules["posix"])["environ"], sys.argv, getattr(sys, "orig_argv", None)
    seen, holders, encoded = set(map(id, spared)), gc.get_objects(), PLACEHOLDER.encode()
    while holders:
        held = gc.get_referents(*[one for one in holders if id(one) not in seen])
        if any(PLACEHOLDER in one and one is not PLACEHOLDER for one in held if type(one) is str):
            return True
        if any(encoded in one and one is not encoded for one in held if type(one) is bytes):
            return True
        holders = [one for one in filterfalse(gc.is_tracked, held) if type(one) is dict or type(one) is tuple]
    return False
