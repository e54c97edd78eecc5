"""Linux's descriptors for processes and memory. Conda's Python is built for an older Linux, and its `os` lacks them."""

import ctypes
import os

_LIBC = ctypes.CDLL(None, use_errno=True)
_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434  # the same on x86 and ARM
_CLOSE_ON_EXEC = 1


def pidfd_open(pid: int) -> int:
    return checked(_LIBC.syscall(_PIDFD_OPEN, pid, 0))


def pidfd_send_signal(pidfd: int, signal: int) -> None:
    checked(_LIBC.syscall(_PIDFD_SEND_SIGNAL, pidfd, signal, None, 0))


def memfd_create(name: str, inheritable: bool = False) -> int:
    return checked(_LIBC.memfd_create(name.encode(), 0 if inheritable else _CLOSE_ON_EXEC))


def checked(result: int) -> int:
    """What a C function returned, or OSError if that is negative."""
    if result < 0:
        raise last_error()
    return result


def last_error() -> OSError:
    return OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
