"""How skills are sought, and what came of each."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import Field, field_validator

from forkyard.core.records import Record, digest
from forkyard.core.tasks import Task
from forkyard.experiment.change import Change
from forkyard.layers.files import Spec
from forkyard.layers.skills import Skill
from forkyard.models.embeddings import DEFAULT, EmbedderName
from forkyard.scores.comparison import PairedDifference

Origin = Literal["bare", "reshaped"]
Fate = Literal["leaked", "merged", "untried", "no_gain", "harmful", "kept"]


class Method(Record):
    embedder: EmbedderName = DEFAULT
    top: int = Field(default=3, ge=1)  # skills shown for a task
    k: int = Field(default=4, ge=1, le=1000)  # attempts at each set-aside task and each test task

    @field_validator("embedder")
    @classmethod
    def _from_anywhere(cls, name: str) -> str:
        folder = Path(name.removeprefix("hf/")).expanduser()
        return f"hf/{folder.resolve()}" if name.startswith("hf/") and folder.is_dir() else name

    def layer(self, skills: Sequence[Skill]) -> Spec:
        return {"skills": {"embedder": self.embedder, "top": self.top, "skills": [s.model_dump() for s in skills]}}

    def change(self, skills: Sequence[Skill], tasks: Sequence[Task]) -> Change:
        """For a run on these tasks."""
        layer = self.layer(skills)
        return Change(layers=(layer,), name=digest([[task.id for task in tasks], [layer]]))


class Induced(Record):
    skill: Skill
    task: str
    fate: Fate = "untried"
    gain: PairedDifference | None = None  # alone, on the set-aside tasks for which it is retrieved


class Bank(Record):
    origin: Origin
    tasks: int  # those whose rollouts were read
    rollouts: int
    contrasts: int  # tasks with both a win and a loss, each of which the designer is asked about
    unreadable: int = 0  # of its replies
    induced: tuple[Induced, ...] = ()
    file: str | None = None
    reason: str | None = None  # why there is no file
    test: PairedDifference | None = None  # against no skills

    @property
    def kept(self) -> list[Skill]:
        return [one.skill for one in self.induced if one.fate == "kept"]


class Study(Record):
    set_aside: tuple[str, ...] = ()
    banks: tuple[Bank, ...] = ()
    stopped: str | None = None  # why a step was not taken
    cost: float | None = None
    complete: bool = True
