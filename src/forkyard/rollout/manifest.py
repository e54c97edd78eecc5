"""What a run is of: the plan that the user gave, and the content that it met."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator

from forkyard.core.episodes import Role
from forkyard.core.messages import Usage
from forkyard.core.records import Record, digest, rare
from forkyard.core.tasks import Task
from forkyard.core.text import shorten
from forkyard.models.costs import cost_of, price_of, total_cost
from forkyard.models.settings import ModelSettings

MAX_SECONDS = 3600.0
MAX_ATTEMPTS = 100_000
UNNAMED_AGENT = "imported"  # in the plan of an import that was not told who had its conversations


def _named(layer: object) -> object:
    return {layer: {}} if isinstance(layer, str) else layer


class Plan(Record):
    """The options of `forkyard eval`."""

    world: str
    options: dict[str, str] = {}  # of the world
    agent: str = "tools"
    layers: tuple[Annotated[dict[str, Any], BeforeValidator(_named)], ...] = ()  # innermost first, as in a layer file
    model: ModelSettings | None = None
    user_model: ModelSettings | None = None
    judge_model: ModelSettings | None = None
    k: int = Field(default=1, ge=1, le=MAX_ATTEMPTS)
    split: str | None = None
    tasks: tuple[str, ...] = ()
    seed: int = 0
    max_steps: int = Field(default=50, ge=1)
    max_seconds: float = Field(default=MAX_SECONDS, gt=0, allow_inf_nan=False)  # of the agent's own time
    concurrency: int = Field(default=None, validate_default=True, ge=1, le=10_000)
    retries: int = Field(default=2, ge=0)
    max_cost: float | None = Field(default=None, ge=0)
    group: int = Field(default=1, ge=1)  # this many attempts in a row have the same agent of a mixture
    executor: Literal["local", "ray"] = "local"

    @field_validator("world", mode="before")
    @classmethod
    def _path_as_text(cls, given: object) -> object:
        return str(given) if isinstance(given, Path) else given

    @field_validator("agent", mode="before")
    @classmethod
    def _named(cls, given: object) -> object:
        """It may be a function, or an object with `run`."""
        from forkyard.agents.registry import name_of

        return name_of(given) if callable(given) or hasattr(given, "run") else given

    @field_validator("concurrency", mode="before")
    @classmethod
    def _usual_concurrency(cls, given: object, info: ValidationInfo) -> object:
        """A local model's speed comes from the size of its batches."""
        if given is not None:
            return given
        model = info.data.get("model")
        return 64 if model and model.provider == "hf" else 16

    @property
    def models(self) -> dict[Role, ModelSettings]:
        named: dict[Role, ModelSettings | None] = {
            "agent": self.model,
            "user": self.user_model,
            "judge": self.judge_model,
        }
        return {role: settings for role, settings in named.items() if settings}

    def with_models(self, models: Mapping[Role, ModelSettings]) -> Self:
        fields = {"model": models.get("agent"), "user_model": models.get("user"), "judge_model": models.get("judge")}
        return self.model_copy(update=fields)

    @property
    def stored_models(self) -> dict[Role, ModelSettings]:
        return {role: settings.stored() for role, settings in self.models.items()}

    @property
    def priced(self) -> bool:
        """Whether an episode's cost can be known."""
        models = self.stored_models
        return total_cost(models, {role: 0 if price_of(one) else None for role, one in models.items()}) is not None

    def cost(self, usage: Mapping[Role, Usage]) -> float | None:
        """Dollars, or None if a hosted model that was used has no price or did not report its tokens."""
        models = self.stored_models
        costs = {role: cost_of(models[role], tokens) if role in models else None for role, tokens in usage.items()}
        return total_cost(models, costs)


class TaskEntry(Record):
    id: str
    digest: str
    situation: str
    split: str
    tags: tuple[str, ...]
    evaluation_only: bool = False

    @classmethod
    def of(cls, task: Task) -> Self:
        return cls(**{name: getattr(task, name) for name in cls.model_fields})


class Manifest(Record):
    """It holds no secret: a key is known by its variable's name, and an address loses its password and query."""

    package: str
    plan: Plan
    tasks: tuple[TaskEntry, ...]
    world: dict[str, str]  # content hashes, as are the next two
    prompts: dict[str, str]
    revisions: dict[str, str] = {}  # of local weights and of the user's own agent
    notes: dict[str, str] = {}
    keys: dict[str, tuple[str, ...]] = rare({})  # of the world's tables
    imported: bool = rare(False)  # it has recorded conversations, and `k` is the most that any task has
    agent_folder: str = rare("")  # the working folder, if the agent is found from there

    @property
    def is_elsewhere(self) -> bool:
        """Whether the agent is to be found from another folder than the working one."""
        return bool(self.agent_folder) and Path(self.agent_folder).is_dir() and not Path().samefile(self.agent_folder)

    @property
    def settings(self) -> dict[str, Any]:
        """Those that shape an episode, by the names under which they are shown."""
        plan = self.plan
        settings = plan.model_dump(include={"agent", "seed", "max_steps", "max_seconds"}) | self.notes
        if plan.layers:
            names = ", ".join(name for layer in plan.layers for name in layer)
            settings["layers"] = f"{shorten(names)} ({digest(plan.layers)})"
        for role, model in plan.models.items():
            prefix = "" if role == "agent" else f"{role} "
            for key, value in model.behaviour.items():
                if value not in (None, {}):
                    settings[prefix + ("model" if key == "name" else key)] = value
        return settings

    def planned(self, stored: int) -> int:
        """The attempts that a task is to have, of which `stored` are there."""
        return max(stored, 1) if self.imported else self.plan.k
