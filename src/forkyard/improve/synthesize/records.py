"""What `synthesize` is asked for, and what came of each idea."""

from typing import Literal

from pydantic import Field

from forkyard.core.records import Record
from forkyard.core.tasks import Task

FILE = "tasks.jsonl"
Fate = Literal["kept", "invalid", "duplicate", "overlap", "withdrawn"]


class SynthesisConfig(Record):
    count: int = Field(default=20, ge=1, le=10_000)  # of ideas
    conversations: str | None = None  # a file of real ones to take them from
    revisions: int = Field(default=2, ge=0, le=20)
    attempts: int = Field(default=4, ge=0, le=1000)  # at each version, by the agent


class ProposedTask(Record):
    idea: str
    fate: Fate
    reason: str = ""
    task: Task | None = None
    revisions: int = 0
    passed: int = 0  # in the trial of this version, as is the next
    attempts: int = 0


class Synthesis(Record):
    file: str | None  # of the tasks that were kept
    candidates: tuple[ProposedTask, ...]
    cost: float | None
    complete: bool  # False at the cost limit

    @property
    def kept(self) -> list[Task]:
        return [candidate.task for candidate in self.candidates if candidate.fate == "kept" and candidate.task]
