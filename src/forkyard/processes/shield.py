"""Running a command that cannot open some files or connect to some ports. It is also a script, run without Forkyard.

A file is covered in a mount namespace of the command's own, and a port is closed by Landlock. Both need Linux.
"""

import ctypes
import json
import os
import stat
import struct
import sys
import tempfile
from collections.abc import Collection, Sequence

_NEW_MOUNTS, _NEW_USER = 0x20000, 0x10000000
_BIND, _RECURSIVE_SLAVE = 0x1000, 0x4000 | 0x80000
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_CONNECT_TCP, _PORT_RULE, _NO_NEW_PRIVILEGES = 2, 2, 38


def shielded(command: Sequence[str], files: Collection[str], ports: Collection[int], refusal: str = "") -> list[str]:
    """With a `refusal`, the command is not run where the system cannot do this, and that is said instead."""
    if not files and not ports:
        return list(command)
    return [sys.executable, "-I", "-S", __file__, json.dumps([sorted(files), sorted(ports), refusal]), *command]


def _check(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _cover(libc: ctypes.CDLL, files: Sequence[str]) -> None:
    """With a socket, which cannot be opened. SQLite would take an empty file for a database, and delete its log."""
    files = list(filter(os.path.exists, files))
    if not files:
        return
    user, group = os.geteuid(), os.getegid()
    if libc.unshare(_NEW_MOUNTS):
        _check(libc.unshare(_NEW_USER | _NEW_MOUNTS))
        for name, text in {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    _check(libc.mount(None, b"/", None, ctypes.c_ulong(_RECURSIVE_SLAVE), None))
    with tempfile.TemporaryDirectory() as folder:
        cover = f"{folder}/cover"
        os.mknod(cover, stat.S_IFSOCK)
        for path in files:
            _check(libc.mount(os.fsencode(cover), os.fsencode(path), None, ctypes.c_ulong(_BIND), None))


def _close(libc: ctypes.CDLL, ports: Sequence[int]) -> None:
    """Landlock can only allow, so every other port gets a rule."""
    if not ports:
        return
    handled = struct.pack("QQ", 0, _CONNECT_TCP)
    rules = _check(libc.syscall(_CREATE_RULESET, handled, ctypes.c_size_t(len(handled)), 0))
    for port in set(range(1 << 16)).difference(ports):
        _check(libc.syscall(_ADD_RULE, rules, _PORT_RULE, struct.pack("QQ", _CONNECT_TCP, port), 0))
    _check(libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0))))
    _check(libc.syscall(_RESTRICT_SELF, rules, 0))
    os.close(rules)


def main() -> None:
    files, ports, refusal = json.loads(sys.argv[1])
    command = sys.argv[2:]
    for protect, what in ((_cover, files), (_close, ports)):
        try:
            if sys.platform != "linux":
                raise OSError("it is not Linux")
            protect(ctypes.CDLL(None, use_errno=True), what)
        except OSError as error:
            if refusal:
                sys.exit(f"{refusal} ({error})")
    try:
        os.execvp(command[0], command)
    except OSError as error:
        sys.exit(f"{command[0]}: {error.strerror}")


if __name__ == "__main__":
    main()
