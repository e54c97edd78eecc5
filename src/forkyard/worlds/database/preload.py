"""Warming up a template with the libraries that the tools import, so that each attempt loads only their own code."""

import os
import sys
import threading
import warnings
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

from forkyard.processes.inside.imports import watching_variables
from forkyard.worlds.database.inside import connections, installing
from forkyard.worlds.database.inside.surroundings import Surroundings
from forkyard.worlds.sources import comes_with_forkyard, is_installed


def libraries() -> list[str]:
    """The modules that this process has loaded, but for the user's own.

    Installed packages are left out if one of them may have started a thread, since a fork would lack it.
    """
    modules = dict(sys.modules)
    names = [name for name in modules if comes_with_forkyard(name)]
    if threading.active_count() == 1:
        names += [name for name, module in modules.items() if is_installed(getattr(module, "__file__", None) or "")]
    return names


def warm_up(surroundings: Surroundings, modules: Sequence[str]) -> None:
    """A module that reads DATABASE_URL as it loads is stopped there, and each attempt loads it for itself."""
    installing.install(surroundings)

    def refuse_the_address(name: str) -> None:
        if name == "DATABASE_URL":
            raise connections.NoCopy

    os.environ["DATABASE_URL"] = ""
    with watching_variables(refuse_the_address, lambda names: None), warnings.catch_warnings(action="ignore"):
        for name in modules:
            with suppress(Exception, SystemExit, connections.NoCopy):  # it may need the tools' own code first
                import_module(name)
    del os.environ["DATABASE_URL"]
