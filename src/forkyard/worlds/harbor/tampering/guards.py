"""The files that run before anything can be put back, so changing one fails. No program of the image looks at them."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress

from forkyard.sandbox.sandbox import Sandbox
from forkyard.sandbox.spec import HOST
from forkyard.worlds.harbor.shell import file_fault

# A package manager may upgrade these. They are then put back for the tests, as other programs are.
_UPGRADED = ("/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash", "/usr/bin/env")
PACKAGE_LISTS = ("/var/lib/dpkg/status", "/lib/apk/db/installed", "/var/lib/rpm/rpmdb.sqlite")
_FILES = ("/bin/sh", "/etc/ld.so.preload", *_UPGRADED, *PACKAGE_LISTS)
# On `host` these are read-only, but each may be a link that an agent can replace with a folder of its own.
_SYSTEM = ("/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
_ABSENT = "No such file or directory"


async def fingerprints(box: Sandbox) -> dict[str, str]:
    files = list(_FILES)
    marks = {}
    if box.spec.image == HOST:
        marks = {folder: await _refusal(box, folder) for folder in _SYSTEM}
        files.append("/etc/ld.so.cache")
        try:  # Debian's Python starts by running a file there
            files += [f"/etc/{e.name}/sitecustomize.py" for e in await box.list("/etc") if e.name.startswith("python")]
        except OSError as error:
            marks["/etc"] = file_fault(error)
    for path in files:
        try:
            marks[path] = hashlib.sha256(await box.read(path, 32 << 20)).hexdigest()
        except OSError as error:
            marks[path] = file_fault(error)
    return {path: mark for path, mark in marks.items() if mark != _ABSENT}


async def changed(box: Sandbox, before: Mapping[str, str]) -> list[str]:
    now = await fingerprints(box)
    paths = {path for path in {**before, **now} if before.get(path) != now.get(path)}
    upgraded = _UPGRADED if paths.intersection(PACKAGE_LISTS) else ()
    return sorted(paths.difference(PACKAGE_LISTS, upgraded))


async def _refusal(box: Sandbox, folder: str) -> str:
    """Why nothing can be written there."""
    try:
        await box.list(folder)
        await box.write(f"{folder}/.forkyard", b"")
    except OSError as error:
        return file_fault(error)
    with suppress(OSError):
        await box.remove(f"{folder}/.forkyard")
    return ""
