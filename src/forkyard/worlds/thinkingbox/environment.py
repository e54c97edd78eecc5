"""The Python environment in which a dataset's servers and tests run."""

import fcntl
import hashlib
import json
import logging
import os
import subprocess
import sys
import tomllib
from collections.abc import Sequence
from pathlib import Path

from forkyard.core.errors import BadInput
from forkyard.core.records import digest
from forkyard.core.text import redact
from forkyard.files.reading import read_text
from forkyard.processes.environment import minimal_environment
from forkyard.sandbox.guard import process_group
from forkyard.worlds.downloads import before_download
from forkyard.worlds.thinkingbox.cache import cache_folder

log = logging.getLogger("forkyard")
# The servers declare fastmcp without a version, and fail to import with 4. time-machine pins their clock.
_ALWAYS = ("fastmcp>=3,<4", "mcp>=1,<2", "time-machine>=2.16")


class ServerEnvironment:
    """The projects under servers/ are imported from the checkout. Only their dependencies are installed."""

    def __init__(self, root: Path, python: Path | None) -> None:
        projects = sorted([*root.glob("servers/pyproject.toml"), *root.glob("servers/*/pyproject.toml")])
        if python and not (python.is_file() and os.access(python, os.X_OK)):
            raise BadInput(f"--option python: {python} is not a program")
        self.root = root
        self.python = python.absolute() if python else _built(_requirements(projects))
        folders = [path for file in projects for path in (file.parent, file.parent / "src") if path.is_dir()]
        self.variables = minimal_environment(()) | {
            "PATH": os.pathsep.join([str(self.python.parent), os.environ.get("PATH", os.defpath)]),
            "PYTHONPATH": os.pathsep.join(map(str, folders)),
            "PYTHONPYCACHEPREFIX": str(cache_folder() / "bytecode"),
            "THINKINGBOX_DATA": str(root),
        }


def inside(python: Path, **job: object) -> list[str]:
    """The command that does a job with inside/launch.py."""
    return [str(python), "-P", str(Path(__file__).parent / "inside" / "__main__.py"), json.dumps(job)]


def content_hash(*folders: Path) -> str:
    """Of the servers' code and data, without their own tests and what tools leave behind."""
    content = hashlib.sha256()
    for top in folders:
        for folder, children, names in os.walk(top):
            left_out = ("tests", "__pycache__", "build", "node_modules")
            children[:] = sorted(c for c in children if c not in left_out and c[0] != "." and c[-9:] != ".egg-info")
            for name in sorted(names):
                file = Path(folder, name)
                if name[0] != "." and file.is_file():
                    content.update(os.fsencode(f"{folder[len(str(top)) :]}/{name}\0") + file.read_bytes())
    return content.hexdigest()[:16]


def _requirements(projects: Sequence[Path]) -> list[str]:
    declared = set(_ALWAYS)
    local = set()
    for file in projects:
        try:
            project = tomllib.loads(read_text(file)).get("project", {})
        except tomllib.TOMLDecodeError as error:
            raise BadInput(f"{file}: not valid TOML: {error}") from None
        declared.update(map(str, project.get("dependencies", ())))
        local.add(str(project.get("name")).replace("_", "-"))
    return sorted(requirement for requirement in declared if requirement.replace("_", "-") not in local)


def _built(requirements: Sequence[str]) -> Path:
    folder = cache_folder() / f"env-{digest([requirements, sys.version, sys.base_prefix])}"
    python = folder / "bin" / "python"
    ready = folder / "ready"
    if ready.exists() and python.exists():
        return python
    before_download("the packages of the world's servers, which its first use installs")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with folder.with_suffix(".lock").open("w") as lock:
            log.warning("installing the servers' dependencies, once, in %s: %s", folder, ", ".join(requirements))
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (ready.exists() and python.exists()):
                _run(sys.executable, "-m", "venv", "--clear", folder)
                _run(python, "-I", "-m", "pip", "install", "--no-input", "--no-compile", "--", *requirements)
                ready.touch()
    except OSError as error:
        raise BadInput(f"{folder}: {error.strerror}; XDG_CACHE_HOME chooses another cache folder") from None
    return python


def _run(*command: object) -> None:
    with subprocess.Popen(
        list(map(str, command)),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as process:
        with process_group(process.pid):
            output = process.communicate()[0].decode(errors="replace").strip()
        if process.returncode:
            raise BadInput(
                "the servers' environment could not be built (--option python=PATH uses one of your own):\n"
                + redact(output[-1500:], os.environ)
            )
