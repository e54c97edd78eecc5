"""What the service and its client say to each other."""

import os
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field

from forkyard.core.episodes import Action, Briefing, Check, Exchange, Observation, Step, Verdict
from forkyard.core.messages import Message
from forkyard.core.tasks import Problem, SolutionCall, Task, Traits
from forkyard.sandbox.spec import Limits, Spec, Text, Variables

KEY_VARIABLE = "FORKYARD_API_KEY"
MAX_BODY = 64 << 20
Id = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$")]
Lease = Annotated[float | None, Field(ge=1, le=7 * 86_400)]
_UNITS = {"": 1, "m": 1e-3} | {unit: 1000**n for n, unit in enumerate("kMGT", 1)}
_UNITS |= {f"{unit}i": 1024**n for n, unit in enumerate("KMGT", 1)}


def keys() -> list[str]:
    """A service takes any of them, and a client sends the first."""
    return [key.strip() for key in os.environ.get(KEY_VARIABLE, "").split(",") if key.strip()]


def quantity(text: str | float) -> float:
    """As Kubernetes writes them: 2, 500m, 8Gi."""
    found = re.fullmatch(r"(\d{1,15}(?:\.\d{0,9})?|\.\d{1,9})(?:[eE](\d\d?)|([A-Za-z]*))", str(text).strip())
    if not found:
        raise ValueError("cpu and memory are quantities such as 2, 500m or 8Gi")
    unit = found[3] or ""
    if unit not in _UNITS:
        raise ValueError(f"{unit} is not a unit; memory is like 512Mi or 8Gi")
    return float(found[1]) * _UNITS[unit] * 10.0 ** int(found[2] or 0)


class NewCopy(BaseModel):
    sandbox_id: Id | None = None
    block_network: bool | None = None
    lease_seconds: Lease = None


class NewSandbox(NewCopy):
    image: Text = Field(min_length=1)
    cpu: str | float | None = None
    memory: str | float | None = None
    timeout: float | None = Field(default=None, ge=0, le=1e6)
    limits: Limits = Limits()
    workdir: Text | None = "/workspace"
    env: Variables = {}
    hidden: tuple[Text, ...] = Field(default=(), max_length=64)
    users: bool = False

    def spec(self, image: str) -> Spec:
        limits = self.limits.model_dump()
        if self.cpu:
            limits["cpus"] = quantity(self.cpu)
        if self.memory:
            limits["memory_mb"] = int(quantity(self.memory)) >> 20
        own = self.model_dump(include={"workdir", "env", "hidden", "users"})
        return Spec.model_validate(own | {"image": image, "network": self.block_network is False, "limits": limits})


class SandboxRecord(BaseModel):
    sandbox_id: str
    namespace: str  # the runtime's name
    pod_name: str
    image: str
    block_network: bool
    cpu: str
    memory: str
    timeout: int | float
    created_at: float
    ready: bool
    status: str
    status_message: str | None = None
    error_kind: str | None = None
    snapshot_id: str | None = None
    lease_seconds: float | None
    limits: Limits
    workdir: str | None


class ServedTask(Task):
    """A task of any kind of world, with what its own class would have worked out."""

    content: str
    givens: str
    judged: bool
    can_end: bool
    hears_asides: bool

    _solve: Callable[[], Awaitable[Sequence[SolutionCall] | None]]

    @classmethod
    def of(cls, task: Task) -> Self:
        worked_out = {"content": task.digest, "givens": task.situation, "judged": task.needs_judge}
        rules = {"can_end": task.user_can_end, "hears_asides": task.user_hears_asides}
        return cls.model_validate(task.model_dump(include=set(Task.model_fields)) | worked_out | rules)

    async def reference(self) -> Sequence[SolutionCall] | None:
        return await self._solve() if self.solution is None else self.solution

    @property
    def digest(self) -> str:
        return self.content

    @property
    def situation(self) -> str:
        return self.givens

    @property
    def needs_judge(self) -> bool:
        return self.judged

    @property
    def user_can_end(self) -> bool:  # type: ignore[override]
        return self.can_end

    @property
    def user_hears_asides(self) -> bool:  # type: ignore[override]
        return self.hears_asides


class WorldRecord(BaseModel):
    name: str
    tasks: list[ServedTask]
    hashes: dict[str, str]
    problems: list[Problem]
    traits: Traits


class NewTasks(BaseModel):
    tasks: list[Task]


class Solution(BaseModel):
    calls: list[SolutionCall] | None


class NewFork(BaseModel):
    lease_seconds: Lease = None


class NewEpisode(NewFork):
    task: str
    seed: int = 0
    digest: str | None = None  # refused if the task's has changed
    definition: Task | None = None  # of a task that the world does not have


class EpisodeRecord(BaseModel):
    episode_id: str
    briefing: Briefing
    history: list[Exchange]
    mcp_url: str
    mcp_token: str


class NewStep(BaseModel):
    action: Action
    position: int | None = None  # how many steps came before; with it, sending a step twice takes it once


class Stepped(BaseModel):
    observation: Observation
    exchanges: list[Exchange]


class Question(BaseModel):
    """For the caller's judge: a yes/no question about a text, or a prompt of the task's own."""

    kind: Literal["ask", "complete"]
    question: str = ""
    text: str = ""
    messages: list[Message] = []


class Grading(BaseModel):
    steps: list[Step] | None = None  # by default, those that the service saw
    judge: bool = False  # whether the caller will answer questions


class JudgeAnswer(BaseModel):
    answer: Check | str | None


class Graded(BaseModel):
    passed: bool | None = None
    verdict: Verdict | None = None
    question: Question | None = None
