"""What the sandbox's processes listen on, and whether they are at work."""

import os
import socket
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress

from .frames import Message

_LISTEN, _ACCEPTS, _STREAM = b"0A", b"00010000", b"0001"
_SHORT = 30  # seconds


def describe(own_port: int | None) -> Message:
    """Two sandboxes with the same `network` see each other's ports already."""
    with open("/proc/sys/kernel/random/boot_id", "rb") as file:
        network = file.read().decode() + os.readlink("/proc/self/ns/net")
    ports = sorted({(host, port) for host, port in _ports() if port != own_port})
    return {"network": network, "ports": ports, "paths": sorted(set(_paths())), **_work()}


def _rows(name: str) -> list[list[bytes]]:
    with suppress(FileNotFoundError), open(f"/proc/self/net/{name}", "rb") as file:
        return [line.rstrip(b"\n").split(None, 7) for line in file][1:]
    return []


def _ports() -> Iterator[tuple[str, int]]:
    for name, family in {"tcp": socket.AF_INET, "tcp6": socket.AF_INET6}.items():
        for host, port in (row[1].split(b":") for row in _rows(name) if row[3] == _LISTEN):
            words = [int(host[start : start + 8], 16).to_bytes(4, sys.byteorder) for start in range(0, len(host), 8)]
            yield socket.inet_ntop(family, b"".join(words)).removeprefix("::ffff:"), int(port, 16)


def _paths() -> Iterator[str]:
    """An abstract name starts with NUL. On a network that it shares, the list has other machines' files too."""
    for row in _rows("unix"):
        if len(row) == 8 and row[3:5] == [_ACCEPTS, _STREAM]:
            path = os.fsdecode(row[7])
            with suppress(OSError):
                if path.startswith("@"):
                    yield "\0" + path[1:]
                elif path.startswith("/") and stat.S_ISSOCK(os.stat(path).st_mode):
                    yield path


def _work() -> Message:
    """Each process and the time that it has used; whether one is running; and whether one is a short `sleep`."""
    processes, running, sleeping = [], False, False
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, ValueError, IndexError), open(f"/proc/{pid}/stat", "rb") as file:
            name, _, rest = file.read().partition(b"(")[2].rpartition(b")")
            fields = rest.split()
            if not name.startswith(b"forkyard"):
                processes.append((int(pid), int(fields[11]) + int(fields[12])))
                running |= fields[0] in (b"R", b"D")
            if name == b"sleep":
                with open(f"/proc/{pid}/cmdline", "rb") as command:
                    sleeping |= float(command.read().split(b"\0")[1].removesuffix(b"s")) <= _SHORT
    return {"processes": processes, "running": running, "sleeping": sleeping}
