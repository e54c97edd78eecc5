"""Which of this machine's ids stand for the users of a sandbox."""

import getpass
import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from forkyard.sandbox.inside.users import IdMaps
from forkyard.sandbox.programs import HERE, PYTHON

_IDS = 65_536


@cache
def id_maps() -> IdMaps:
    """The widest that the system allows."""
    for maps in _wide_maps():
        if not subprocess.run([*_within(maps), "true"], capture_output=True, check=False).returncode:
            return maps
    return IdMaps([[0, os.getuid(), 1]], [[0, os.getgid(), 1]], [])


def as_owner() -> list[str]:
    """For work on layers from outside, where a sandbox may have left files that their owner here cannot read."""
    return [] if os.getuid() == 0 and not id_maps().single else _within(id_maps())


def _within(maps: IdMaps) -> list[str]:
    start = f"import runpy, sys; sys.path[0] = {str(HERE)!r}; runpy.run_module('inside.users', run_name='__main__')"
    return [PYTHON, "-SEBc", start, json.dumps(maps)]


def _wide_maps() -> Iterator[IdMaps]:
    """Root keeps each id as it is, like Docker. Anyone else needs the ranges that rootless Podman uses."""
    if os.getuid() == 0:
        yield IdMaps([[0, 0, _IDS]], [[0, 0, _IDS]], [])
        return
    helpers = [path for name in ("newuidmap", "newgidmap") if (path := shutil.which(name))]
    uids, gids = _range("/etc/subuid"), _range("/etc/subgid")
    if len(helpers) == 2 and uids and gids:
        yield IdMaps([[0, os.getuid(), 1], [1, *uids]], [[0, os.getgid(), 1], [1, *gids]], helpers)


def _range(path: str) -> list[int] | None:
    with suppress(OSError, KeyError, ValueError):
        for owner, *numbers in (line.split(":") for line in Path(path).read_text().splitlines()):
            if owner in (getpass.getuser(), str(os.getuid())):
                first, count = map(int, numbers)
                return [first, min(count, _IDS - 1)]
    return None
