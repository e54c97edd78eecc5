"""What `reshape` tries, what comes of it, and the folder that it leaves."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, model_validator

from forkyard.core.errors import BadInput
from forkyard.core.records import Record, Versioned
from forkyard.core.tasks import SolutionCall
from forkyard.files.records import read_record, write_record
from forkyard.layers.files import Spec, write_layers

FILE, LAYERS = "reshaped.json", "layers.yaml"
Decision = Literal["accepted", "too_hard", "too_easy", "rejected"]


class Aim(Record):
    low: float = Field(default=0.3, ge=0, le=1)
    high: float = Field(default=0.7, ge=0, le=1)
    candidates: int = Field(default=12, ge=1, le=1000)  # for each task
    attempts: int = Field(default=32, ge=8, le=1000)  # at most in the sequential test, and all in the confirming run

    @model_validator(mode="after")
    def _is_a_band(self) -> "Aim":
        if self.high - self.low < 0.1 - 1e-9:
            raise ValueError("the band must be at least 0.1 wide, with its lower end first")
        return self


class Candidate(Record):
    layers: tuple[Any, ...] = Field(default=(), max_length=20)
    start: int = Field(default=0, ge=0)  # calls of the solution that are made for the agent
    solution: tuple[SolutionCall, ...] | None = None  # where the layers call for another than the task's

    def __add__(self, other: "Candidate") -> "Candidate":
        return Candidate(layers=(*self.layers, *other.layers), start=max(self.start, other.start))


class Trial(Record):
    candidate: Candidate = Candidate()
    decision: Decision
    reason: str = ""
    passed: int = 0
    failed: int = 0
    confirmed: float | None = None  # the pass rate in the confirming run alone
    run: str | None = None  # its subfolder

    @property
    def rate(self) -> float | None:
        return self.passed / (self.passed + self.failed) if self.passed + self.failed else None


class Reshaped(Record):
    id: str
    digest: str
    bare: Trial
    trials: tuple[Trial, ...] = ()

    @property
    def kept(self) -> Trial | None:
        """The trial that is in the band. It is the bare one if the task needed nothing."""
        return next((trial for trial in (self.bare, *self.trials) if trial.decision == "accepted"), None)

    @property
    def played_as(self) -> str:
        return f"{self.id}@{self.kept.candidate.start}" if self.kept and self.kept.candidate.start else self.id


class Reshaping(Versioned):
    world: str
    settings: str  # a hash of what must not change on resuming
    aim: Aim
    under: tuple[Spec, ...] = ()  # the layers that all were played on
    tasks: tuple[Reshaped, ...] = ()
    complete: bool = False
    cost: float | None = None

    @property
    def in_band(self) -> list[Reshaped]:
        return [task for task in self.tasks if task.kept]

    @property
    def layers(self) -> list[Spec]:
        own = ((task, layer) for task in self.tasks if task.kept for layer in task.kept.candidate.layers)
        aimed = [{name: {**values, "tasks": [task.played_as]}} for task, layer in own for name, values in layer.items()]
        return [*self.under, *aimed]


def write_reshaping(folder: Path, result: Reshaping) -> None:
    write_layers(folder / LAYERS, result.layers)
    write_record(folder / FILE, result)


def read_reshaping(folder: Path) -> Reshaping:
    path = folder / FILE
    if not path.is_file():
        raise BadInput(f"{folder}: there is no {FILE}; `forkyard reshape --out` writes one")
    return read_record(path, Reshaping, "reshaping")
