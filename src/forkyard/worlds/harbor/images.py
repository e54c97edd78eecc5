"""The image that a name in a task stands for."""

import re
from pathlib import Path

from forkyard.core.errors import BadInput
from forkyard.sandbox.spec import HOST, is_folder
from forkyard.worlds.harbor.dockerfile import Dockerfile, read_dockerfile
from forkyard.worlds.harbor.options import TerminalOptions


def find_base(name: str, folder: Path, options: TerminalOptions, seen: tuple[Path, ...] = ()) -> Dockerfile:
    """A root folder is relative to `folder`, unless an option names it. `seen` are the Dockerfiles on the way."""
    other = options.image if name == HOST else _mapped(name, options)
    name, folder = (other, Path()) if other else (name, folder)
    if not is_folder(name):
        return Dockerfile(name)
    path = (folder / Path(name).expanduser()).resolve()
    if not (other and path.is_file()):
        return Dockerfile(str(path))
    if path in seen:
        raise BadInput(f"{path}: by the option images, it is built on itself")
    return read_dockerfile(path, lambda base: find_base(base, path.parent, options, (*seen, path)))


def _mapped(name: str, options: TerminalOptions) -> str | None:
    for pattern, other in options.mapped_images:
        if not is_folder(name) and (found := re.fullmatch("(.*)".join(map(re.escape, pattern.split("*"))), name)):
            return other.replace("*", found[1]) if found.groups() else other
    return None
