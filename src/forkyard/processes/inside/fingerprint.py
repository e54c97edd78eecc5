"""A hash of a module that has just loaded, which is the same in two processes if it loaded the same way in both."""

from __future__ import annotations

import hashlib
import linecache
import re
import sys
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, GetSetDescriptorType, ModuleType
from typing import Any

from .imports import Import

_DEPTH = 3
_ADDRESS = re.compile(r" at 0x[0-9a-f]+|\b\d{14,15}\b")  # in a `repr` or from `id`: it differs in every process
_PLAIN = {str, bytes, int, float, bool, type(None)}
_OF_THE_PROCESS = {"os", "logging", "threading", "weakref", "_weakrefset"}
_OF_THE_IMPORT = {"__builtins__", "__cached__", "__loader__", "__spec__", "__path__", "__warningregistry__", "__doc__"}


def fingerprint(entry: Import, module: Any) -> str:
    """Of its file, the variables that it read, and its names. It runs none of the module's code."""
    parts: list[object] = [entry.place, sorted(entry.read.items())]
    for name, value in _attributes(module).items():
        if name not in _OF_THE_IMPORT and (entry.name, name) != ("logging", "_startTime"):
            parts.append((name, _outline(value, _DEPTH)))
            if issubclass(type(value), type) and _attributes(value).get("__module__") == entry.name:
                parts += [_outline(base, 0) for base in value.__mro__]
                parts += [(key, _outline(item, 0)) for key, item in _attributes(value).items() if type(item) in _PLAIN]
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def _outline(value: Any, depth: int) -> object:
    kind = type(value)
    if (kind is str and len(value) > 13) or (kind is int and abs(value) > 10**13):
        return _ADDRESS.sub("", value if kind is str else f"int {value % 10**30}")
    if kind in _PLAIN:
        return value
    if kind is FunctionType:
        return (
            _outline(value.__code__.co_filename, 0),
            value.__code__.co_name,
            _outline(value.__defaults__, min(depth, 1)),
        )
    if kind is BuiltinFunctionType:
        return value.__name__
    if issubclass(kind, type):
        return type.__repr__(value)
    if issubclass(kind, ModuleType):
        return _outline(_attributes(value).get("__name__"), 0)
    if issubclass(kind, PurePath):
        return PurePath.__str__(value)
    if not depth or _is_shared(value):
        return kind.__name__
    if kind in (list, tuple):
        return [_outline(item, depth - 1) for item in tuple(value)]
    if kind in (set, frozenset):
        return sorted(ascii(_outline(item, depth - 1)) for item in tuple(value))
    items = dict.copy(value) if kind is dict else _attributes(value)
    return kind.__name__, sorted(ascii((_outline(key, 0), _outline(item, depth - 1))) for key, item in items.items())


def _is_shared(value: Any) -> bool:
    """Whether it is the whole process's, or a namespace, and so no part of the module that names it."""
    if type(value).__module__ in _OF_THE_PROCESS or (type(value) is dict and "__builtins__" in value):
        return True
    return any(value is one for one in (sys.modules, sys.path, sys.argv, linecache.cache))


def _attributes(value: Any) -> dict[str, Any]:
    """A proxy is not asked for them."""
    if type(value) is ModuleType:
        return dict(vars(value))
    for kind in type(value).__mro__:
        slot = vars(kind).get("__dict__")
        if type(slot) is GetSetDescriptorType:
            return dict(slot.__get__(value) or {})
    return {}
