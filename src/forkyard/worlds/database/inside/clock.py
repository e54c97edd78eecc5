"""Stopping the clock at the world's time, for Python and for its `sqlite3`."""

from __future__ import annotations

import ctypes
import sys
from contextlib import suppress
from importlib import import_module

UNIX_EPOCH = 210_866_760_000_000  # in milliseconds of Julian days, which is how SQLite keeps time
_TimeFunction = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.POINTER(ctypes.c_int64))
_kept: list[object] = []


class _Vfs(ctypes.Structure):
    """The start of `sqlite3_vfs`."""

    _fields_ = [("numbers", ctypes.c_int * 3), ("pointers", ctypes.c_void_p * 15), ("current_time", _TimeFunction)]


def pin(now: float, packages: str) -> bool:
    """False if this Python has no time-machine, and cannot load the one in `packages`."""
    # It would import these two for features of its own, and that takes longer than all the rest.
    unwanted = [name for name in ("pytest", "dateutil") if name not in sys.modules]
    sys.modules.update(dict.fromkeys(unwanted))  # type: ignore[arg-type]
    sys.path.append(packages)
    try:
        import_module("time_machine").travel(now, tick=False).start()
    except (ImportError, SyntaxError):
        return False
    finally:
        sys.path.pop()
        for name in unwanted:
            del sys.modules[name]
    with suppress(ImportError, AttributeError):  # some builds of Python do not show SQLite's functions
        _pin_sqlite(now)
    return True


def _pin_sqlite(now: float) -> None:
    def current_time(vfs: int, result: ctypes._Pointer[ctypes.c_int64]) -> int:
        result[0] = UNIX_EPOCH + round(now * 1000)
        return 0

    find = ctypes.CDLL(getattr(import_module("_sqlite3"), "__file__", None)).sqlite3_vfs_find
    find.restype = ctypes.POINTER(_Vfs)
    function = _TimeFunction(current_time)
    _kept.append(function)
    find(None).contents.current_time = function
