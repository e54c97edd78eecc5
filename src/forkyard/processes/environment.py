"""The variables that a world's code gets."""

import os
from collections.abc import Sequence
from pathlib import Path

_BASICS = ("PATH", "HOME", "LANG", "LC_ALL", "LC_CTYPE", "TMPDIR", "PYTHONPATH", "LD_LIBRARY_PATH")


def minimal_environment(names: Sequence[str]) -> dict[str, str]:
    """All that a world's code gets, so that no production key reaches it by accident."""
    passed = {name: os.environ[name] for name in (*_BASICS, *names) if name in os.environ}
    if "PYTHONPATH" in passed:  # the worker starts in another folder
        passed["PYTHONPATH"] = os.pathsep.join(str(Path(p).absolute()) for p in passed["PYTHONPATH"].split(os.pathsep))
    return {"TZ": "UTC", "PYTHONHASHSEED": "0", "PYTHONUTF8": "1", "PYTHONUNBUFFERED": "1", **passed}
