"""A pool: the tasks that are worth training on, with the evidence, as a file."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from forkyard.analysis.difficulty import Band
from forkyard.core.errors import BadInput
from forkyard.core.records import Record, Versioned
from forkyard.files.records import read_record

Reason = Literal["evaluation", "excluded", "gate", "too_few_attempts", "band"]


class Criteria(Record):
    """The options of `forkyard select`."""

    bands: tuple[Band, ...] = Field(default=("hard", "medium", "easy"), min_length=1)
    min_attempts: int = Field(default=3, ge=1)
    exclude: tuple[str, ...] = ()  # runs, worlds or lists of ids
    gate: str | None = None  # a stronger model's run
    gate_passes: int = Field(default=1, ge=1)
    holdout: float = Field(default=0, ge=0, lt=1)
    seed: int = 0


class PoolTask(Record):
    id: str
    selected: bool = True
    split: Literal["train", "holdout"] = "train"
    reason: Reason | None = None  # why it is not selected
    band: Band | None = None
    provisional: bool = False  # probing stopped early, so the band may not be the one that all k would give
    passed: int = 0
    failed: int = 0
    errors: int = 0
    digest: str | None = None


class Provenance(Record):
    """Where the evidence came from."""

    package: str
    run: str
    world: str
    hashes: dict[str, str]
    model: str | None
    k: int
    criteria: Criteria


class Pool(Versioned):
    manifest: Provenance | None = None
    rollouts: int = 0
    rollouts_saved: int = 0  # by stopping early
    tasks: tuple[PoolTask, ...]

    def side(self, split: str) -> list[PoolTask]:
        return [task for task in self.tasks if task.selected and task.split == split]


def refuse_overwriting(path: Path) -> None:
    """Only an earlier pool, or an empty file, may be replaced."""
    if path.exists() and (path.is_dir() or path.stat().st_size):
        try:
            read_pool(path)
        except BadInput:
            raise BadInput(f"{path} exists and is not a pool that may be replaced; choose another --out") from None


def read_pool(path: Path) -> Pool:
    return read_record(path, Pool, "pool")
