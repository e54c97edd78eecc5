"""Telling whether a call changed what the tools' modules keep in memory, where other attempts would meet it."""

import itertools
import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from operator import is_
from types import FunctionType, ModuleType
from typing import Any

from forkyard.worlds.database.inside.chance import Stream

# What their objects change, such as a cache of their own, makes no difference to a tool.
_STATELESS = {"forkyard", "logging", "typing", "pydantic", "pydantic_core", "os", "_io", "pathlib", "re", "jinja2"}
Unchanged = Callable[[], bool]


def watch(modules: Iterable[ModuleType]) -> Unchanged:
    """A function that tells whether these modules still hold what they hold now.

    It follows containers and objects, and the functions and classes that these modules define.
    """
    pending: list[Any] = list(modules)
    own = {module.__name__ for module in pending}
    seen: set[int] = set()
    checks: list[Unchanged] = []
    while pending:
        value = pending.pop()
        if id(value) not in seen and not isinstance(value, str | bytes | int | float | None):
            seen.add(id(value))
            for check, parts in _look_into(value, own):
                if check:
                    checks.append(check)
                pending += parts
    return lambda: all(check() for check in checks)


def _look_into(value: Any, own: set[str]) -> Iterator[tuple[Unchanged | None, Iterable[Any]]]:
    """Ways to see that it is unchanged, each with the values inside it."""
    if isinstance(value, dict):
        yield _same_items(value.keys())
        yield _same_items(value.values())
    elif isinstance(value, list | set | deque | bytearray):
        yield _same_items(value)
    elif isinstance(value, tuple | frozenset):
        yield None, value
    elif isinstance(value, itertools.count):
        yield _same(value.__repr__), ()
    elif isinstance(value, random.Random):
        yield None if isinstance(value, random.SystemRandom | Stream) else _same(value.getstate), ()
    elif isinstance(value, Iterator) and not hasattr(value, "fileno"):
        yield lambda: False, ()  # its position cannot be read
    elif isinstance(value, ModuleType):
        if value.__name__ in own:
            yield _same_items(vars(value).values())[0], _attributes(value)
    elif isinstance(value, FunctionType | type):
        if value.__module__ in own:
            yield _same_items(vars(value).values())[0], _attributes(value)
        if isinstance(value, FunctionType) and value.__module__ in own:
            yield None, [value.__defaults__, value.__kwdefaults__]
            for cell in value.__closure__ or ():
                with suppress(ValueError):  # it is empty
                    yield _same(lambda cell=cell: id(cell.cell_contents)), [cell.cell_contents]  # type: ignore[misc]
    elif hasattr(type(value), "cache_info"):
        yield _same(lambda: value.cache_info().currsize), ()
    elif isinstance(value, ContextVar):
        yield _same(lambda: id(value.get(None))), [value.get(None)]
    elif type(value).__module__ == "sqlite3" and hasattr(value, "total_changes"):
        yield _same(lambda: value.total_changes), ()
    elif type(value).__module__.partition(".")[0] not in _STATELESS:
        yield None, [getattr(value, "__dict__", None)]
        if type(value).__module__ in own:
            slots = [name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ())]
            held = [getattr(value, name, None) for name in slots]
            yield _same(lambda: [id(getattr(value, name, None)) for name in slots]), held


def _attributes(holder: object) -> list[Any]:
    return [value for name, value in vars(holder).items() if not name.startswith("__")]


def _same_items(items: Any) -> tuple[Unchanged, list[Any]]:
    before = list(items)
    return lambda: len(items) == len(before) and all(map(is_, items, before)), before


def _same(read: Callable[[], object]) -> Unchanged:
    before = read()
    return lambda: read() == before
