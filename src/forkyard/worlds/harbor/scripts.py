"""A task's files as they go into a sandbox: its shell scripts, and its solution as one command."""

import base64
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

from forkyard.files.reading import read_text

_LITTER = ("__pycache__", ".DS_Store")
_SAVED_ON_WINDOWS = re.compile(rb"[\xef\xfe\xff]|[^\n]*[\r\0]")


def files_in(folder: Path) -> Iterator[Path]:
    """Its files and links, at any depth and in a fixed order."""
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        if path.name in _LITTER:
            continue
        if path.is_symlink() or path.is_file():
            yield path
        else:
            yield from files_in(path)


def content(path: Path) -> bytes:
    """A shell script whose first line would not run gets plain newlines. Any other may mean its carriage returns."""
    raw = path.read_bytes()
    return read_text(path).encode() if path.suffix == ".sh" and _SAVED_ON_WINDOWS.match(raw) else raw


def solution_command(folder: Path, env: Mapping[str, str]) -> str:
    """Text stays readable in it, since a model may be trained on it."""
    targets = {path: PurePosixPath("/solution", path.relative_to(folder)) for path in files_in(folder)}
    lines = [shlex.join(["mkdir", "-p", *sorted({str(target.parent) for target in targets.values()})])]
    for path, target in targets.items():
        name = shlex.quote(str(target))
        if path.is_symlink():
            lines.append(f"ln -sf {shlex.quote(str(path.readlink()))} {name}")
            continue
        lines.append(_writing(content(path), name))
        if path.suffix == ".sh" or os.access(path, os.X_OK):
            lines.append(f"chmod +x {name}")
    settings = ["env", *(f"{key}={value}" for key, value in env.items())] if env else []
    return "\n".join([*lines, shlex.join([*settings, "/solution/solve.sh"])])


def _writing(data: bytes, name: str) -> str:
    text = data.decode(errors="replace")
    if "\0" in text or "\ufffd" in text:
        return f"base64 -d > {name} <<'END'\n{base64.encodebytes(data).decode()}END"
    if not text.endswith("\n") or "END_OF_FILE" in text:
        return f"printf %s {shlex.quote(text)} > {name}"
    return f"cat > {name} <<'END_OF_FILE'\n{text}END_OF_FILE"
