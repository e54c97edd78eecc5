"""In a program that was started afresh: writing down the libraries that it imports, and how each came out."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from itertools import count
from typing import Any

from . import imports
from .fingerprint import fingerprint
from .imports import Import


class Recorder(imports.Observer):
    """A line for each module: its place in the order, its name, its fingerprint, and changed variables that it met."""

    def __init__(self, descriptor: int, has_started: Callable[[], bool]) -> None:
        os.set_inheritable(descriptor, False)
        self._descriptor, self._file = descriptor, os.fstat(descriptor)
        self._has_started = has_started
        self._variables = dict(imports.variables())
        self._numbers = count()
        self._order: dict[str, int] = {}
        self._logger: Any = None  # that is disabled with all others, as `dictConfig` does by default
        self._watching = ExitStack()
        self._watching.enter_context(imports.watching_variables(imports.note_read, imports.note_listed))

    def before(self, entry: Import) -> None:
        """What the user's code imports in a call is left out, as an attempt without that call must not have it."""
        self._order[entry.name] = next(self._numbers)
        frame = sys._getframe(1)
        while frame.f_back and "importlib" in frame.f_code.co_filename:
            frame = frame.f_back
        by_a_call = not imports.is_library(frame.f_code.co_filename) and self._has_started()
        is_spared = bool(self._logger and self._logger.disabled)  # loaded ahead, its loggers would be disabled too
        entry.skipped = by_a_call or is_spared or any(outer.skipped for outer in imports.thread.imports)

    def after(self, entry: Import, module: Any) -> None:
        if entry.name == "logging.config":
            self._logger = module.logging.getLogger("forkyard_inside")
        if entry.skipped or not entry.of_library:
            return
        with suppress(Exception):  # the program must not notice, and a module without a line is not preloaded
            now = imports.variables() if entry.listed else self._variables
            changed = sorted({os.fsdecode(name) for name, _ in now.items() ^ self._variables.items()})
            line = json.dumps([self._order[entry.name], entry.name, fingerprint(entry, module), changed])
            if os.path.samestat(os.fstat(self._descriptor), self._file):
                os.write(self._descriptor, f"{line}\n".encode())
