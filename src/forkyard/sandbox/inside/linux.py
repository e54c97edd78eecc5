"""System calls that Python's library lacks, and the process table."""

import ctypes
import errno
import os
import signal
import struct
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from .descriptors import checked, last_error

_LIBC = ctypes.CDLL(None, use_errno=True)
_PRCTL, _SETNS, _CAPSET, _MOUNT, _UNSHARE = _LIBC.prctl, _LIBC.setns, _LIBC.capset, _LIBC.mount, _LIBC.unshare
_DUMPABLE, _NAME, _CAPBSET_DROP, _SUBREAPER, _NO_NEW_PRIVS = 4, 15, 24, 36, 38
_NAMESPACES = {"mount": 0x20000, "uts": 0x4000000, "ipc": 0x8000000, "user": 0x10000000, "pid": 0x20000000}
_NETWORK = 0x40000000
_READ_ONLY = ctypes.c_ulong(0x1023)  # MS_BIND, MS_REMOUNT, MS_NOSUID and MS_RDONLY
# CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID and SETUID, and with a network of its own NET_BIND_SERVICE
_FOR_USERS, _LOW_PORTS = 0b11111011, 1 << 10
_SECCOMP, _FILTER = 22, 2
# Each machine's number in seccomp, and its calls that set a file's owner or a process's user, groups or capabilities
_ID_CALLS = {
    "x86_64": (0xC000003E, (92, 93, 94, 260, 105, 106, 113, 114, 116, 117, 119, 126)),
    "aarch64": (0xC00000B7, (54, 55, 143, 144, 145, 146, 147, 149, 159, 91)),
}
DONE = "forkyard-done"  # the name of a supervisor that has nothing left to write


def _prctl(option: int, value: int | bytes) -> int:
    first = value if isinstance(value, bytes) else ctypes.c_ulong(value)
    return int(_PRCTL(option, first, *[ctypes.c_ulong(0)] * 3))


def rename(name: str) -> None:
    _prctl(_NAME, name.encode())


def adopt_orphans() -> None:
    """Descendants then stay descendants, even those that detach themselves."""
    checked(_prctl(_SUBREAPER, 1))


def hide() -> None:
    """Keep processes of the same user from tracing this one, or reading its memory, environment or descriptors."""
    checked(_prctl(_DUMPABLE, 0))


@contextmanager
def expendable_children() -> Iterator[None]:
    """When memory runs out, the kernel picks those that were started meanwhile, and not this process."""
    with ExitStack() as stack:
        with suppress(OSError):
            score = os.open("/proc/self/oom_score_adj", os.O_RDWR)
            stack.callback(os.close, score)
            stack.callback(_rewrite, score, os.read(score, 16))
            _rewrite(score, b"1000")
        yield


def _rewrite(descriptor: int, value: bytes) -> None:
    with suppress(OSError):
        os.pwrite(descriptor, value, 0)


def unshare_users() -> None:
    checked(_UNSHARE(_NAMESPACES["user"]))


def enter(pidfd: int, own_network: bool, users: bool) -> None:
    """Join a process's namespaces. Only children get its process namespace.

    It gives up every capability for good, but for those over its own users and their files if it has `users`.
    """
    if os.getuid() == 0 and not _SETNS(pidfd, _NAMESPACES["mount"]):
        # The devices are the host's own, and their owner needs no capability to change their modes.
        for device in (b"null", b"zero", b"full", b"random", b"urandom", b"tty"):
            checked(_MOUNT(None, b"/dev/" + device, None, _READ_ONLY, None))
    namespaces = sum(_NAMESPACES.values())
    if own_network:
        namespaces |= _NETWORK
    checked(_SETNS(pidfd, namespaces))
    kept = _FOR_USERS | _LOW_PORTS * own_network if users else 0
    capability = 0
    while kept >> capability & 1 or not _prctl(_CAPBSET_DROP, capability):
        capability += 1
    if ctypes.get_errno() != errno.EINVAL:  # which says that there are no more
        raise last_error()
    checked(_CAPSET((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)(kept, kept)))
    checked(_prctl(_NO_NEW_PRIVS, 1))
    hide()


def ignore_id_changes() -> None:
    """Calls that change an owner or a user then succeed and do nothing, so packages install where there is one id."""
    machine, calls = _ID_CALLS.get(os.uname().machine, (0, ()))
    load, jump_if, answer, allow, succeed = 0x20, 0x15, 0x06, 0x7FFF0000, 0x50000
    steps = [(load, 0, 0, 4), (jump_if, 0, len(calls) + 1, machine), (load, 0, 0, 0)]
    steps += [(jump_if, len(calls) - place, 0, call) for place, call in enumerate(calls)]
    steps += [(answer, 0, 0, allow), (answer, 0, 0, succeed)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    checked(_PRCTL(_SECCOMP, ctypes.c_ulong(_FILTER), struct.pack("HP", len(steps), ctypes.addressof(code))))


def notifications(folder: str, kinds: int) -> int:
    """A descriptor that gives inotify's events."""
    descriptor = checked(_LIBC.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
    checked(_LIBC.inotify_add_watch(descriptor, os.fsencode(folder), kinds))
    return int(descriptor)


def processes(proc: str = "/proc") -> dict[int, tuple[int, str]]:
    """The parent and the name of each live process."""
    found = {}
    for pid in filter(str.isdigit, os.listdir(proc)):
        with suppress(OSError, ValueError), open(f"{proc}/{pid}/stat", "rb") as file:
            name, _, rest = file.read().partition(b"(")[2].rpartition(b")")
            state, parent, *more = rest.split()
            if state != b"Z" or more[15] != b"1":  # a zombie's other threads may run on
                found[int(pid)] = int(parent), name.decode(errors="replace")
    return found


def kill_descendants() -> None:
    """Children first, whose own children are then adopted, until none is left."""
    while children := [pid for pid, (parent, _) in processes().items() if parent == os.getpid()]:
        for pid in children:
            with suppress(OSError):
                group = os.getpgid(pid)
                if group != os.getpgrp():
                    os.killpg(group, signal.SIGKILL)
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.001)
