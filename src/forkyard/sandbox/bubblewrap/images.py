"""Images as root folders. A pulled one is unpacked once, into the user's cache."""

import asyncio
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from forkyard.core.errors import BadInput
from forkyard.core.records import digest
from forkyard.sandbox.bubblewrap import cache
from forkyard.sandbox.bubblewrap.owners import as_owner, id_maps
from forkyard.sandbox.bubblewrap.registry import Reference, Registry, parse
from forkyard.sandbox.guard import cache_folder
from forkyard.sandbox.programs import HERE, PYTHON, run_program
from forkyard.sandbox.spec import HOST, ImageSettings, is_folder

VARIABLES = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/root", "LANG": "C.UTF-8"}
_CHANGED_BY_AN_UPGRADE = ("/usr/bin", "/usr/lib", "/usr/local/bin", "/usr/local/lib", "/etc/ld.so.cache")
_PACKAGES = [f"{top}lib/{name}" for top in ("", "local/") for name in ("python*/*-packages", "node_modules")]


class UnpackedImage(NamedTuple):
    root: Path
    env: dict[str, str] = VARIABLES
    workdir: str = "/"
    settings: ImageSettings = ImageSettings()


async def find_image(name: str, users: bool, locks: cache.EntryLocks) -> UnpackedImage:
    """With `users`, its files keep their owners. `locks` keep it in the cache."""
    if is_folder(name):
        root = Path(name).expanduser().resolve()
        if not root.is_dir():
            raise BadInput(f"{name}: no such folder")
        if root == Path("/"):
            raise BadInput("/ would show every file of this machine; the `host` image shows its system folders")
        return UnpackedImage(root)
    reference = parse(name)
    owners = users and not id_maps().single
    entry = cache_folder() / cache.IMAGES / digest([reference, id_maps()[:2]] if owners else reference)
    await locks.use(entry)
    async with cache.making(entry) as folder:
        if folder:
            await _pull(reference, folder, owners)
    config = json.loads((entry / "config.json").read_bytes())
    env = {key: value for key, _, value in (pair.partition("=") for pair in config.get("Env") or ())}
    return UnpackedImage(entry / "root", VARIABLES | env, config.get("WorkingDir") or "/", ImageSettings.of(config))


async def _pull(reference: Reference, folder: Path, owners: bool) -> None:
    root, blobs = folder / "root", folder / "blobs"
    root.mkdir()
    blobs.mkdir()
    config, layers = await asyncio.to_thread(Registry(reference).pull, blobs)
    action = "unpack_with_owners" if owners else "unpack"
    await run_program(*as_owner(), PYTHON, "-SEm", "inside.layers", action, root, *layers, cwd=HERE)
    await cache.remove(blobs)
    (folder / "config.json").write_text(json.dumps(config))


def version_of(name: str, root: Path) -> str:
    """It changes when the image's files do. Of `host`, which is large, it sees only what is installed or removed."""
    if name == HOST:
        paths = [*_CHANGED_BY_AN_UPGRADE, *(str(path) for one in _PACKAGES for path in Path("/usr").glob(one))]
    elif is_folder(name):
        paths = [f"{parent}/{one}" for parent, folders, files in os.walk(root) for one in (*folders, *files)]
    else:
        paths = [str(root.with_name("config.json"))]
    times = {}
    for path in paths:
        with suppress(OSError):
            times[path] = os.lstat(path).st_ctime_ns
    return digest([times, id_maps()[:2]])
