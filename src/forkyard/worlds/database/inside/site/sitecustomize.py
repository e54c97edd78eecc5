"""Python imports this at its start, if this folder is on PYTHONPATH. It is how a server gets its surroundings."""

import json
import os
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType


def _surround(told: str) -> None:
    package = sys.modules["forkyard_database"] = ModuleType("forkyard_database")
    package.__path__ = [str(Path(__file__).parents[2])]
    chance = import_module("forkyard_database.inside.chance")
    installing = import_module("forkyard_database.inside.installing")
    fields, address, folder = json.loads(told)
    seed = os.open(Path(folder, "seed"), os.O_RDONLY)
    vars(chance)["current"] = lambda: os.pread(seed, 4096, 0).decode()
    installing.enter(address)
    if installing.install(installing.Surroundings(*fields)):
        Path(folder, "pinned").touch()


sys.path[:] = [folder for folder in sys.path if folder != str(Path(__file__).parent)]
if sys.version_info >= (3, 9) and "FORKYARD_SURROUNDINGS" in os.environ:
    _surround(os.environ["FORKYARD_SURROUNDINGS"])
_this = sys.modules.pop("sitecustomize")
with suppress(ImportError):
    import_module("sitecustomize")  # the one that this hides
sys.modules.setdefault("sitecustomize", _this)
