"""Following each import as it happens: of which module, and which variables it reads."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from typing import Any

_STANDARD = os.path.dirname(os.__file__) + os.sep


def is_library(file: str) -> bool:
    """Whether it is Python's own, or an installed package's."""
    installed = not {"site-packages", "dist-packages"}.isdisjoint(file.split(os.sep))
    return installed or file.startswith((_STANDARD, "<frozen")) or file in ("built-in", "frozen")


class Import:
    """One that is under way."""

    def __init__(self, spec: ModuleSpec) -> None:
        self.name = spec.name
        self.place = spec.origin or next(iter(spec.submodule_search_locations or ()), "")  # an alias has none
        self.of_library = is_library(self.place) and not self.name.endswith("customize")
        self.read: dict[str, str | None] = {}  # variables that it asked for by name
        self.listed: list[str] = []  # and those that it met by going through them all
        self.skipped = False


class Observer:
    def before(self, entry: Import) -> None:
        """The module is about to run."""

    def after(self, entry: Import, module: Any) -> None:
        """It has run without an error."""


class _Thread(threading.local):
    def __init__(self) -> None:
        self.imports: list[Import] = []


observer = Observer()
thread = _Thread()


def loading_library() -> str:
    """The name of the module that this thread is loading, if that is a library's."""
    return thread.imports[-1].name if thread.imports and thread.imports[-1].of_library else ""


def follow() -> None:
    machinery: Any = sys.modules["_frozen_importlib"]
    original = machinery._load_unlocked

    def load(spec: ModuleSpec) -> Any:
        entry, under_way = Import(spec), thread.imports
        under_way.append(entry)
        try:
            observer.before(entry)
            module = original(spec)
            observer.after(entry, module)
            return module
        finally:
            under_way.pop()

    # Under this name, tracebacks and warnings pass over it.
    load.__code__ = load.__code__.replace(co_filename=original.__code__.co_filename)
    machinery._load_unlocked = load


@contextmanager
def watching_variables(on_read: Callable[[str], None], on_list: Callable[[list[str]], None]) -> Iterator[None]:
    """Each hears of it before `os.environ` answers."""
    kind: Any = type(os.environ)
    read, names = kind.__getitem__, kind.__iter__

    def get(self: Any, name: Any) -> Any:
        on_read(name)
        return read(self, name)

    def go_through(self: Any) -> Iterator[Any]:
        found = list(names(self))
        on_list(found)
        return iter(found)

    kind.__getitem__, kind.__iter__ = get, go_through
    try:
        yield
    finally:
        kind.__getitem__, kind.__iter__ = read, names


def variables() -> dict[bytes, bytes]:
    """Those of `os.environ`, unwatched."""
    data: dict[bytes, bytes] = vars(os.environ)["_data"]
    return data


def note_read(name: str) -> None:
    if thread.imports and not any(name is listed for listed in thread.imports[-1].listed):
        value = variables().get(os.fsencode(name))
        thread.imports[-1].read[os.fsdecode(name)] = None if value is None else os.fsdecode(value)


def note_listed(names: list[str]) -> None:
    if thread.imports:
        thread.imports[-1].listed += names
