"""Warming up a template with the libraries that the tools import, so that each attempt loads only their own code."""

import os
import sys
import threading
import warnings
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from forkyard.worlds.database.inside import connections
from forkyard.worlds.database.inside.surroundings import Surroundings


def libraries() -> list[str]:
    """The installed modules that this process has loaded. None if one may have started a thread, which no fork has."""
    files = {name: Path(getattr(module, "__file__", None) or "") for name, module in list(sys.modules.items())}
    installed = [name for name, file in files.items() if {"site-packages", "dist-packages"} & set(file.parts)]
    standard = [name for name in files if name.partition(".")[0] in sys.stdlib_module_names]
    return standard + (installed if threading.active_count() == 1 else [])


def warm_up(surroundings: Surroundings, modules: Sequence[str]) -> None:
    """A module that reads DATABASE_URL as it loads is stopped there, and each attempt loads it for itself."""
    surroundings.install()
    kind: Any = type(os.environ)
    read = kind.__getitem__

    def refuse_the_address(self: Any, name: Any) -> Any:
        if name == "DATABASE_URL":
            raise connections.NoCopy
        return read(self, name)

    os.environ["DATABASE_URL"], kind.__getitem__ = "", refuse_the_address
    with warnings.catch_warnings(action="ignore"):
        for name in modules:
            with suppress(Exception, SystemExit, connections.NoCopy):  # it may need the tools' own code first
                import_module(name)
    kind.__getitem__ = read
    del os.environ["DATABASE_URL"]
