"""Several users in a sandbox: its user namespace, and becoming one of them.

As a program, `users.py MAPS COMMAND...` runs the command as the root of such a namespace.
"""

import json
import os
import sys
from typing import NamedTuple

from . import linux


class IdMaps(NamedTuple):
    """Each is the lines of a `uid_map` or `gid_map`: the first id inside, the first outside, and how many."""

    uids: list[list[int]]
    gids: list[list[int]]
    helpers: list[str]  # newuidmap and newgidmap, through which alone an ordinary user maps more than one id

    @property
    def single(self) -> bool:
        return sum(count for _, _, count in self.uids) == 1


def unshare(maps: IdMaps) -> None:
    """Become the root of a new user namespace, in which no other can be made."""
    pid = os.getpid()
    wait, go = os.pipe()
    writer = os.fork()  # the maps are written from outside
    if not writer:
        status = 1
        try:
            os.close(go)
            status = _write_maps(pid, maps) if os.read(wait, 1) else 1
        finally:
            os._exit(status)
    linux.unshare_users()
    os.write(go, b".")
    os.close(go)
    os.close(wait)
    if os.waitpid(writer, 0)[1]:
        raise PermissionError("the ids of a user namespace cannot be mapped")
    _write("/proc/sys/user/max_user_namespaces", "0")


def _write_maps(pid: int, maps: IdMaps) -> int:
    if maps.single:
        _write(f"/proc/{pid}/setgroups", "deny")
    for number, (name, lines) in enumerate({"uid_map": maps.uids, "gid_map": maps.gids}.items()):
        if not maps.helpers:
            _write(f"/proc/{pid}/{name}", "\n".join(" ".join(map(str, line)) for line in lines))
            continue
        argv = [maps.helpers[number], str(pid), *(str(value) for line in lines for value in line)]
        if os.waitpid(os.posix_spawn(argv[0], argv, {}), 0)[1]:
            return 1
    return 0


def _write(path: str, text: str) -> None:
    with open(path, "wb", buffering=0) as file:
        file.write(text.encode())


class Account(NamedTuple):
    uid: int
    gid: int
    groups: list[int]
    home: str


def find_account(user: str) -> Account:
    """`USER` or `USER:GROUP`, by name or number, as Docker reads it. The C library would load the image's modules."""
    name, _, group = user.partition(":")
    groups = _table("/etc/group", 4)
    found = [row for row in _table("/etc/passwd", 6) if name in (row[0], row[2])]
    if not (found or name.isdigit() or name == "root"):
        raise LookupError(f"/etc/passwd has no user {name}")
    row = found[0] if found else [name, "", name.replace("root", "0"), "0", "", "/"]
    if not group:
        others = [int(one[2]) for one in groups if row[0] in one[3].split(",")]
        return Account(int(row[2]), int(row[3]), [int(row[3]), *others], row[5])
    gid = next((one[2] for one in groups if one[0] == group), group)
    if not gid.isdigit():
        raise LookupError(f"/etc/group has no group {group}")
    return Account(int(row[2]), int(gid), [int(gid)], row[5])


def _table(path: str, columns: int) -> list[list[str]]:
    if not os.path.isfile(path):
        return []
    with open(path, "rb") as file:
        rows = [line.split(":") for line in os.fsdecode(file.read()).splitlines()]
    return [row for row in rows if len(row) >= columns]


def become(user: str, env: dict[str, str]) -> None:
    account = find_account(user)
    for stream in range(3):  # or it could not open /dev/stdout
        os.fchown(stream, account.uid, -1)
    os.setgroups(account.groups)
    os.setgid(account.gid)
    os.setuid(account.uid)
    if account.uid and env.get("HOME") == "/root":
        env["HOME"] = account.home


if __name__ == "__main__":
    try:
        unshare(IdMaps(*json.loads(sys.argv[1])))
        os.execvp(sys.argv[2], sys.argv[2:])
    except OSError as error:
        sys.exit(str(error))
