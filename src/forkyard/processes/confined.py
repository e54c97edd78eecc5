"""The inner half of confinement.py: a script, run without Forkyard, that starts a command in namespaces of its own.

It stays as their first process, so all that the command starts ends with it. A template's forks do the same by `enter`.
"""

from __future__ import annotations

import ctypes
import fcntl
import json
import os
import socket
import stat
import struct
import sys
import threading
from contextlib import suppress
from typing import Any

_NEW_MOUNTS, _NEW_USER, _NEW_PROCESSES, _NEW_NETWORK = 0x20000, 0x10000000, 0x20000000, 0x40000000
_BIND, _RECURSIVE_PRIVATE = 0x1000, 0x4000 | 0x40000
_MOUNT_SETATTR, _READ_ONLY, _AT_RECURSIVE = 442, 1, 0x8000
_SET_FLAGS, _SET_ADDRESS, _SET_MASK, _UP = 0x8914, 0x8916, 0x891C, 0x49
_SET_SECURE_BITS, _ROOT_GAINS_NOTHING, _NO_NEW_PRIVILEGES = 28, 3, 38
_CAPABILITIES_VERSION, _SET_DEATH_SIGNAL, _KILL = 0x20080522, 1, 9
_OWN = "/run"  # a private folder in its place, which also hides the sockets of the machine's services

libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int) -> None:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    _check(libc.mount(*map(os.fsencode, (source, target, kind)), ctypes.c_ulong(flags), os.fsencode(options)))


def _set_read_only(path: str, on: bool) -> None:
    change = struct.pack("QQQQ", _READ_ONLY * on, _READ_ONLY * (not on), 0, 0)
    _check(
        libc.syscall(_MOUNT_SETATTR, -1, os.fsencode(path), _AT_RECURSIVE * on, change, ctypes.c_size_t(len(change)))
    )


def _write(path: str, text: str) -> None:
    with open(path, "w", encoding="utf-8") as file:
        file.write(text)


def _unshare(kinds: int) -> None:
    if sys.platform != "linux":
        raise OSError("it is not Linux")
    user, group = os.geteuid(), os.getegid()
    _check(libc.unshare(_NEW_USER | kinds))
    for name, text in {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}.items():
        _write(f"/proc/self/{name}", text)


def _arrange_files(job: dict[str, Any]) -> None:
    _mount("", "/", flags=_RECURSIVE_PRIVATE)
    shared = {path: os.open(path, os.O_PATH) for path in job["writable"]}
    lower = {path: os.open(path, os.O_PATH) for path in sorted(job["scratch"])}
    _set_read_only("/", True)
    _mount("proc", "/proc", "proc")
    _mount("tmpfs", _OWN, "tmpfs")
    _mount("tmpfs", "/dev/shm", "tmpfs")
    for number, (folder, descriptor) in enumerate(lower.items()):
        upper, work = f"{_OWN}/upper{number}", f"{_OWN}/work{number}"
        os.mkdir(upper)
        os.mkdir(work)
        options = f"lowerdir=/proc/self/fd/{descriptor},upperdir={upper},workdir={work},userxattr"
        with suppress(OSError):  # one with other mounts in it takes no overlay, and stays read-only
            _mount("overlay", folder, "overlay", options=options)
    for path, descriptor in shared.items():
        _mount(f"/proc/self/fd/{descriptor}", path, flags=_BIND)
        _set_read_only(path, False)
    for descriptor in (*shared.values(), *lower.values()):
        os.close(descriptor)
    # A socket cannot be opened. SQLite would take an empty file for a database.
    os.mknod(f"{_OWN}/cover", stat.S_IFSOCK)
    for path in filter(os.path.exists, job["hidden"]):
        _mount(f"{_OWN}/cover", path, flags=_BIND)
    for number, (path, text) in enumerate(job["replaced"].items()):
        _write(f"{_OWN}/file{number}", text)
        _mount(f"{_OWN}/file{number}", path, flags=_BIND)


def _listen(addresses: list[tuple[str, int]]) -> list[socket.socket]:
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
        for number, host in enumerate({host for host, _ in addresses if not host.startswith("127.")}):
            for request, value in ((_SET_ADDRESS, host), (_SET_MASK, "255.255.255.255")):
                name = b"lo:%d" % number
                fcntl.ioctl(handle, request, struct.pack("16sH2x4s16x", name, socket.AF_INET, socket.inet_aton(value)))
    return [socket.create_server((host, port)) for host, port in addresses]


def _hand_out_sockets(control: socket.socket) -> None:
    """A socket stays in the network that it was made in, so with these the runner can connect to the command."""
    while control.recv(1):
        with socket.socket() as made:
            socket.send_fds(control, [b"s"], [made.fileno()])


def _wait_for(pid: int) -> None:
    while True:
        ended, status = os.wait()
        if ended == pid:
            code = os.waitstatus_to_exitcode(status)
            os._exit(code if code >= 0 else 128 - code)


def end_with_parent(on: bool) -> None:
    _check(libc.prctl(_SET_DEATH_SIGNAL, *map(ctypes.c_ulong, (_KILL * on, 0, 0, 0))))


def leave_network() -> None:
    _unshare(_NEW_NETWORK)
    _listen([])


def enter(control: socket.socket) -> None:
    """Returns only in a new process, which is confined as the runner says, and has no privilege."""
    control.set_inheritable(False)
    with control.makefile() as reader:
        job = json.loads(reader.readline())
    try:
        _unshare(_NEW_MOUNTS | _NEW_PROCESSES | _NEW_NETWORK)
        first = os.fork()
        if first:
            control.close()
            _wait_for(first)
        _arrange_files(job)
        listeners = _listen(job["listen"])
        os.chdir(os.getcwd())  # into its overlay
        _check(libc.prctl(_SET_SECURE_BITS, *map(ctypes.c_ulong, (_ROOT_GAINS_NOTHING, 0, 0, 0))))
        _check(libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0))))
    except OSError as error:
        control.sendall(str(error).encode())
        os._exit(1)
    socket.send_fds(control, [b"\0"], [listener.fileno() for listener in listeners])
    child = os.fork()
    if child:
        threading.Thread(target=_hand_out_sockets, args=[control], daemon=True).start()
        _wait_for(child)
    for one in (control, *listeners):
        one.close()
    _check(libc.capset(struct.pack("Ii", _CAPABILITIES_VERSION, 0), bytes(24)))


def main() -> None:
    enter(socket.socket(fileno=int(sys.argv[1])))
    command = sys.argv[2:]
    try:
        os.execvp(command[0], command)
    except OSError as error:
        sys.exit(f"{command[0]}: {error.strerror}")


if __name__ == "__main__":
    main()
