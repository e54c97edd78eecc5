"""Loads this folder and the fork server without putting anything on the servers' import path."""

import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

if __name__ == "__main__":
    for name, folder in {"forkyard_inside": Path(__file__).parent, "forkyard": Path(__file__).parents[3]}.items():
        package = sys.modules[name] = ModuleType(name)
        package.__path__ = [str(folder)]
    import_module("forkyard_inside.launch").main()
