"""Finding a harness's program on this machine, with all that must be mounted for it to run."""

import os
import re
import shutil
from pathlib import Path
from typing import NamedTuple

from forkyard.agents.harness.definition import Definition
from forkyard.core.errors import BadInput


class Program(NamedTuple):
    argv: tuple[str, ...]
    mounts: tuple[str, ...]


def variable(program: str) -> str:
    return "FORKYARD_" + re.sub(r"\W", "_", Path(program).name).upper()


def find_program(definition: Definition) -> Program:
    name = os.environ.get(variable(definition.program)) or definition.program
    found = shutil.which(Path(name).expanduser())
    if not found:
        install = f"Install it with `{definition.install}`, or set" if definition.install else "Set"
        raise BadInput(f"the program {name} is not on PATH. {install} {variable(definition.program)} to its path")
    script = Path(found).resolve()
    files = [script]
    with script.open("rb") as file:
        first = file.readline(500)
    words = [word for word in os.fsdecode(first[2:]).split() if not re.search(r"/env$|^-", word)]
    if first.startswith(b"#!") and words:
        interpreter = shutil.which(words[0])
        if not interpreter:
            raise BadInput(f"{name} needs {words[0]}, which is not on PATH")
        if Path(interpreter).name not in ("sh", "bash"):  # the image has its own
            files.insert(0, Path(interpreter) if _virtual(Path(interpreter)) else Path(interpreter).resolve())
    mounts = {str(_installation(place)) for file in files for place in (file, file.resolve())}
    return Program(tuple(map(str, files)), tuple(sorted(mounts)))


def _virtual(file: Path) -> bool:
    return (file.parent.parent / "pyvenv.cfg").exists()


def _installation(file: Path) -> Path:
    """The packages that it came with, or the prefix of an interpreter that needs one. Never a home or /usr."""
    prefix = file.parent.parent
    packages = [folder for folder in file.parents if folder.name == "node_modules"]
    if packages:
        return packages[-1]
    own = _virtual(file) or (prefix / "conda-meta").is_dir() or any(prefix.glob("lib/python3*/os.py"))
    return prefix if own and prefix not in (Path("/"), Path("/usr"), Path("/usr/local"), Path.home()) else file
