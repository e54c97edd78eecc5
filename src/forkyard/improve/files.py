"""Writing the layer file that a command leaves."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path

from forkyard.layers.files import Spec, write_layers


def replace_layers(file: Path, layers: Sequence[Spec]) -> None:
    """A person may have edited or approved the earlier file, so one that differs is put aside."""
    new = file.with_suffix(".new")
    write_layers(new, layers)
    if file.exists() and file.read_bytes() != new.read_bytes():
        numbered = (file.with_suffix(f".{number}.yaml") for number in count(1))
        file.rename(next(path for path in numbered if not path.exists()))
    new.replace(file)
