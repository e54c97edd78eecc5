"""The folders that may be shown, and what each of them holds."""

# ruff: noqa: PTH113 (Path.is_file raises for a name that is too long, or a folder that is closed to us)
import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Literal

from forkyard.analysis import stress
from forkyard.core.errors import BadInput, ForkyardError
from forkyard.core.records import digest
from forkyard.improve import ledger, shipping
from forkyard.improve import records as improvement
from forkyard.improve.align import records as alignment
from forkyard.rollout import store
from forkyard.rollout.manifest import Manifest
from forkyard.train import failures, identity, journal
from forkyard.train.stages import assessment

Kind = Literal["run", "training", "stress", "interface", "improve", "folder"]
_MARKS: dict[str, Kind] = {
    store.FILE: "run",
    identity.FILE: "training",
    stress.FILE: "stress",
    improvement.RESULT: "improve",
    improvement.REQUEST: "improve",
    ledger.LEDGER: "improve",
    alignment.FILE: "interface",
    alignment.RESULT: "interface",
}
_WATCHED = {*_MARKS, f"{store.FILE}-wal", journal.FILE, assessment.FILE, shipping.LAYERS}
_WATCHED |= {alignment.VERIFIED, failures.FILE}
_DEPTH = 3


class Missing(BadInput):
    """Or out of bounds, which a page does not tell apart."""


class Folders:
    """Every path that a page reads goes through `inside`."""

    def __init__(self, roots: Sequence[Path]) -> None:
        self.roots = list(dict.fromkeys(root.resolve() for root in roots))
        self._home = Path.cwd().resolve()

    def inside(self, path: str | Path) -> Path:
        """With its links followed. It need not exist yet."""
        with suppress(OSError, ValueError, RuntimeError):
            real = (self._home / path).resolve()
            if self._holds(real):
                return real
        raise Missing(f"{path}: not in the folders that this viewer was started on")

    def _holds(self, real: Path) -> bool:
        return any(real.is_relative_to(root) for root in self.roots)

    def name(self, folder: Path) -> str:
        """As a user would type it, so that a link outlives the viewer and can be shared."""
        return str(folder.relative_to(self._home) if folder.is_relative_to(self._home) else folder)

    def file(self, folder: Path, name: str) -> Path | None:
        path = self.inside(folder / name)
        return path if os.path.isfile(path) else None

    def run(self, name: str | Path) -> Path:
        folder = self.inside(name)
        if not self.file(folder, store.FILE):
            raise Missing(f"{name}: there is no run here")
        return folder

    def read(self, name: str | Path) -> AbstractContextManager[store.Store]:
        return store.read_run(self.run(name))

    def children(self, folder: Path) -> list[Path]:
        try:
            entries = [entry for entry in os.scandir(folder) if entry.name[0] != "." and entry.is_dir()]
            return sorted(Path(e.path) for e in entries if not e.is_symlink() or self._holds(Path(e.path).resolve()))
        except OSError:
            return []

    def runs(self, folder: Path, depth: int = _DEPTH + 1) -> Iterator[Path]:
        """The folder itself if it is a run, or else those in it."""
        if os.path.isfile(folder / store.FILE):
            yield folder
        elif depth:
            for child in self.children(folder):
                yield from self.runs(child, depth - 1)

    def manifests(self, folder: Path) -> dict[str, Manifest]:
        """By the name of each run. One that is damaged, or has not begun, is left out."""
        found = {}
        for run in self.runs(folder):
            with suppress(ForkyardError), self.read(run) as opened:
                found[self.name(run)] = opened.manifest
        return found

    def kind(self, folder: Path, depth: int = _DEPTH) -> Kind | None:
        """None where there is nothing to show."""
        kind = next((kind for name, kind in _MARKS.items() if os.path.isfile(folder / name)), None)
        if kind:
            return kind
        return "folder" if depth and any(self.kind(child, depth - 1) for child in self.children(folder)) else None

    def stamp(self, folders: Sequence[Path]) -> str:
        """It changes when anything that is shown of these does."""
        return digest([state for folder in folders for state in self._states(folder, _DEPTH)])

    def _states(self, folder: Path, depth: int) -> Iterator[tuple[str, int, int]]:
        with suppress(OSError):
            for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
                if entry.name in _WATCHED and entry.stat().st_size:
                    yield entry.path, entry.stat().st_mtime_ns, entry.stat().st_size
        if depth:
            for child in self.children(folder):
                yield from self._states(child, depth - 1)
