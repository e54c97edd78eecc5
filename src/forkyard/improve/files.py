"""Writing the files that a command leaves, without losing any that a person may have edited or approved."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path

from forkyard.files.writing import write_text
from forkyard.layers.files import Spec, write_layers


def replace_layers(file: Path, layers: Sequence[Spec]) -> None:
    new = file.with_suffix(".new")
    write_layers(new, layers)
    _replace(file, new)


def replace_text(file: Path, text: str) -> None:
    """With no text there is no file, as one from an earlier command would mislead."""
    if text:
        new = file.with_suffix(".new")
        write_text(new, text)
        _replace(file, new)
    elif file.exists():
        _put_aside(file)


def _replace(file: Path, new: Path) -> None:
    if file.exists() and file.read_bytes() != new.read_bytes():
        _put_aside(file)
    new.replace(file)


def _put_aside(file: Path) -> None:
    numbered = (file.with_suffix(f".{number}{file.suffix}") for number in count(1))
    file.rename(next(path for path in numbered if not path.exists()))
