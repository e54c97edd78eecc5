"""Images as root folders. A pulled one is unpacked once, into the user's cache."""

import asyncio
import json
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from forkyard.core.errors import BadInput
from forkyard.core.records import digest
from forkyard.sandbox.bubblewrap.registry import Registry, parse
from forkyard.sandbox.guard import cache_folder
from forkyard.sandbox.programs import HERE, PYTHON, run_program
from forkyard.sandbox.spec import is_folder

VARIABLES = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/root", "LANG": "C.UTF-8"}


class UnpackedImage(NamedTuple):
    root: Path
    env: dict[str, str] = VARIABLES
    workdir: str = "/"


async def find_image(name: str, as_owner: list[str]) -> UnpackedImage:
    if is_folder(name):
        root = Path(name).expanduser().resolve()
        if not root.is_dir():
            raise BadInput(f"{name}: no such folder")
        if root == Path("/"):
            raise BadInput("/ would show every file of this machine; the `host` image shows its system folders")
        return UnpackedImage(root)
    reference = parse(name)
    folder = cache_folder() / "images" / digest(reference)
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix="partial-", ignore_cleanup_errors=True) as scratch:
            config, layers = await asyncio.to_thread(Registry(reference).pull, Path(scratch))
            root = Path(scratch, "image", "root")
            root.mkdir(parents=True)
            await run_program(*as_owner, PYTHON, "-SEm", "inside.layers", "unpack", root, *layers, cwd=HERE)
            root.with_name("config.json").write_text(json.dumps(config))
            with suppress(OSError):  # another process was first
                root.parent.rename(folder)
    config = json.loads((folder / "config.json").read_bytes())
    env = {key: value for key, _, value in (pair.partition("=") for pair in config.get("Env") or ())}
    return UnpackedImage(folder / "root", VARIABLES | env, config.get("WorkingDir") or "/")
