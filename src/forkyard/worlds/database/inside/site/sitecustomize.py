"""Python imports this at its start, if this folder is on PYTHONPATH. It is how a server gets its surroundings."""

import json
import os
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any


def _load(module: str) -> Any:
    return import_module(f"forkyard_inside.{module}")


def _surround(told: str) -> None:
    """In a template, this returns once in each fork. The interpreter then goes on to the program."""
    for name, folder in {"": "", ".database": "worlds/database", ".processes": "processes"}.items():
        package = sys.modules[f"forkyard_inside{name}"] = ModuleType(f"forkyard_inside{name}")
        package.__path__ = [str(Path(__file__).parents[4] / folder)]
    chance, installing = _load("database.inside.chance"), _load("database.inside.installing")
    imports = _load("processes.inside.imports")
    chance.loading_library = imports.loading_library
    pinned = installing.install(installing.Surroundings(*json.loads(told)))
    imports.follow()
    role = os.environ.pop("FORKYARD_WARMING", "")
    if role:
        template = _load("processes.inside.template")  # a recording too, so that both begin with the same modules
    if role == "template":
        template.serve()
    address, folder = json.loads(os.environ["FORKYARD_COPY"])
    seed = os.open(Path(folder, "seed"), os.O_RDONLY)
    chance.current = lambda: os.pread(seed, 4096, 0).decode()
    installing.enter(address)
    if pinned:
        Path(folder, "pinned").touch()
    if role.isdecimal():
        recording = _load("processes.inside.recording")
        imports.observer = recording.Recorder(int(role), lambda: chance.current() != "0 start")


sys.path[:] = [folder for folder in sys.path if folder != str(Path(__file__).parent)]
if sys.version_info >= (3, 9) and "FORKYARD_SURROUNDINGS" in os.environ:
    _is_template = os.environ.get("FORKYARD_WARMING") == "template"
    try:
        _surround(os.environ["FORKYARD_SURROUNDINGS"])
    except BaseException:
        if _is_template:  # Python would go on to the program, which is not yet confined
            os._exit(1)
        raise
_this = sys.modules.pop("sitecustomize")
with suppress(ImportError):
    import_module("sitecustomize")  # the one that this hides
sys.modules.setdefault("sitecustomize", _this)
