"""The files that a Dockerfile may copy."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from glob import has_magic
from pathlib import Path
from posixpath import normpath
from tempfile import TemporaryDirectory

from forkyard.core.errors import BadInput
from forkyard.files.reading import read_text
from forkyard.worlds.harbor.dockerfile import Instruction

_WILDCARDS = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def sources(step: Instruction, pattern: str, context: Path) -> list[Path]:
    """The files that a COPY's pattern names. As in Docker, `/` and `..` end at the context, and `*` may find none."""
    name = normpath(f"/{pattern}").lstrip("/")
    found = sorted(context.glob(re.sub(r"\*+", "*", name))) if has_magic(name) else [context / name]
    if not all(path.exists() for path in found):
        raise step.error(f"{pattern} is not in environment/")
    inside = f"{os.path.realpath(context)}/"
    if not all(f"{os.path.realpath(path)}/".startswith(inside) for path in found):
        raise step.error(f"{pattern} is a link that leads out of environment/")
    return found


@contextmanager
def without_ignored(folder: Path) -> Iterator[Path]:
    """The folder, or a copy of it without what its .dockerignore names."""
    file = folder / ".dockerignore"
    if not file.is_file():
        yield folder
        return
    lines = [line.strip() for line in read_text(file).splitlines() if line.strip() and not line.startswith("#")]
    rules = []
    for line in lines:
        try:
            rules.append((line.startswith("!"), re.compile(_expression(line.removeprefix("!")))))
        except re.error as error:
            raise BadInput(f"{file}: {line}: {error.msg}") from None

    def kept(path: Path) -> bool:
        name = path.relative_to(folder).as_posix()
        verdicts = [keep for keep, rule in rules if rule.fullmatch(name)]
        return not verdicts or verdicts[-1] or (not path.is_symlink() and any(map(kept, path.glob("*"))))

    with TemporaryDirectory(prefix="forkyard-context-") as scratch:
        copy = Path(scratch, "environment")
        shutil.copytree(folder, copy, True, lambda parent, names: [n for n in names if not kept(Path(parent, n))])
        yield copy


def _expression(pattern: str) -> str:
    parts = re.findall(r"\*\*/?|\[\^?[\w-]+\]|.", normpath(pattern).strip("/"))
    return "".join(_WILDCARDS.get(part) or (part if len(part) > 1 else re.escape(part)) for part in parts) + "(/.*)?"
