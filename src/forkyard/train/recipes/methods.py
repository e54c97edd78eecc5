"""The kinds of stage that a recipe can name, with their settings."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from forkyard.core.records import Record
from forkyard.files.yaml_mistakes import BOOLEANS
from forkyard.models.settings import ModelSettings


def _short_for(key: str) -> BeforeValidator:
    """A text stands for the setting `key`, `true` for the defaults and `false` for none."""

    def expand(value: Any) -> Any:
        value = BOOLEANS.get(value.lower(), value) if isinstance(value, str) else value
        if isinstance(value, bool):
            return {} if value else None
        return {key: value} if isinstance(value, str) else value

    return BeforeValidator(expand)


def _mixed(value: Any) -> Any:
    """Several agents, as a list or with their weights, in the form that --agent takes."""
    if isinstance(value, dict):
        return ",".join(f"{name}={weight}" for name, weight in value.items())
    return ",".join(map(str, map(_mixed, value))) if isinstance(value, list) else value


Count = Annotated[int, Field(ge=1, le=1_000_000)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, le=1)]
Named = Annotated[ModelSettings, _short_for("name")]
Agents = Annotated[str, BeforeValidator(_mixed)]
Names = Annotated[tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class StageSettings(Record):
    """AdamW at a constant rate, and what a recipe must know of any stage to check itself."""

    plays: ClassVar[bool] = False  # it leaves episodes that a later stage can learn from
    default_rate: ClassVar[float]  # when all parameters are trained

    learning_rate: Positive | None = None
    weight_decay: Amount = 0.01
    max_grad_norm: Positive = 1.0

    @property
    @abstractmethod
    def sequences_per_update(self) -> int: ...

    @property
    def sources(self) -> tuple[str, ...]:
        """The stages, runs and files that it names as its data."""
        return ()

    @property
    def own_model(self) -> ModelSettings | None:
        """The model that it starts from, if not the recipe's."""
        return None

    @property
    def own_agent(self) -> str | None:
        """The agent that plays for it, if not the recipe's."""
        return None

    @property
    def needs_reference(self) -> bool:
        """Its loss compares with the weights that it started from."""
        return False

    def problems(self, played_before: Sequence[str], judge: ModelSettings | None) -> Iterator[str]:
        """Why it cannot run after these playing stages, in a recipe with this judge."""
        yield from ()


class Supervised(StageSettings):
    default_rate = 1e-5

    limit: Count | None = None
    epochs: Count = 1
    batch: Count = 8

    @property
    def sequences_per_update(self) -> int:
        return self.batch


class Credit(Record):
    """Failed episodes are learnt from too, at the replies that raised the chance of passing."""

    values: Literal["teacher", "forks"] = "teacher"
    model: Named | None = None  # estimates the values; by default the one that played
    rollouts: int = Field(default=8, ge=1, le=1000)  # from each fork
    threshold: float = Field(default=0.05, gt=0, le=1)


class Imitation(Supervised):
    clean: bool = False  # leave out episodes with an unknown tool, an unreadable call or too many tokens
    shortest: bool = False  # of a task's passes
    per_tag: Count | None = None
    credit: Annotated[Credit | None, _short_for("values")] = None
    repairs: bool = False  # failed episodes are learnt from too, as `explain` mends them


class Sft(Imitation):
    data: str = "solutions"  # or an earlier stage, a run, or a file of conversations

    @property
    def sources(self) -> tuple[str, ...]:
        return () if self.data == "solutions" else (self.data,)

    @model_validator(mode="after")
    def _has_failures(self) -> Self:
        if (self.credit or self.repairs) and self.data == "solutions":
            setting = "credit" if self.credit else "repairs"
            raise ValueError(f"{setting} needs failed episodes: give `data` an earlier stage or a run")
        return self


class Distil(Imitation):
    plays = True

    teacher: Named | None = None
    agent: Agents | None = None  # by default the recipe's
    layers: Names = ()
    k: int = Field(default=5, ge=1, le=1000)
    clean: bool = True

    @property
    def own_agent(self) -> str | None:
        return self.agent

    @model_validator(mode="after")
    def _has_a_player(self) -> Self:
        if not (self.teacher or self.agent):
            raise ValueError("give the `teacher`, a model; or an `agent` that needs none")
        if self.credit and self.credit.values == "teacher" and not (self.credit.model or self.teacher):
            raise ValueError("credit: no model played, so give `model`, or `values: forks`")
        return self


class Value(Supervised):
    data: Names = ()  # earlier stages and runs; by default every earlier stage that played
    model: Named | None = None  # to start from; by default the recipe's

    @property
    def sources(self) -> tuple[str, ...]:
        return self.data

    @property
    def own_model(self) -> ModelSettings | None:
        return self.model

    def problems(self, played_before: Sequence[str], judge: ModelSettings | None) -> Iterator[str]:
        if not (self.data or played_before):
            yield "no earlier stage plays episodes, so give `data` some runs"
        if self.model and self.model.provider != "hf":
            yield "training needs the weights, so give `model` as hf/REPO_OR_FOLDER"


class Balance(Record):
    budget: int = Field(default=16, ge=2, le=1024)
    stride: int = Field(default=8, ge=1)
    band: tuple[Share, Share] = (0.375, 0.625)  # for the share of passes in a group

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.budget % self.stride:
            raise ValueError(f"the stride, {self.stride}, must divide the budget, {self.budget}")
        if self.band[0] > self.band[1]:
            raise ValueError("band: give the lower share first")
        return self


class Teacher(Record):
    model: Named
    loss: Literal["k1", "k2", "k3", "js"] = "k1"
    mix: float = Field(default=0.5, gt=0, lt=1)  # the teacher's share in `js`
    weight: Positive = 1.0
    alone: bool = False  # the verdicts play no part

    @model_validator(mode="after")
    def _scores_tokens(self) -> Self:
        if self.model.provider not in ("hf", "vllm", "sglang"):
            raise ValueError("a teacher must give the probabilities of the student's tokens: use hf/, vllm/ or sglang/")
        return self


class ProcessReward(Record):
    file: str
    weight: Positive = 0.5
    model: Named | None = None  # by default the recipe's judge


class Grpo(StageSettings):
    plays = True
    default_rate = 1e-6

    steps: Count = 50
    groups: Count = 8
    group_size: int = Field(default=8, ge=1, le=1024)
    updates: Count = 1
    clip: float = Field(default=0.2, gt=0, lt=1)
    clip_high: Positive | None = None
    dual_clip: float = Field(default=3.0, gt=1, allow_inf_nan=False)
    kl: Amount = 0
    max_refills: int | None = Field(default=None, ge=0)
    balance: Annotated[Balance | None, _short_for("budget")] = None
    teacher: Annotated[Teacher | None, _short_for("model")] = None
    rubric: Annotated[ProcessReward | None, _short_for("file")] = None
    supply: bool = False  # a group without a pass gets the solution in place of one attempt
    forks: bool = False  # a group without a pass is played again from just before a failure's decisive step
    tasks: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    layers: Names = ()
    reshaped: str | None = None  # a folder that `reshape` wrote
    until: float | None = Field(default=None, gt=0, le=1)  # the share of passes that ends the stage
    window: Count = 3  # the steps that it is measured over
    until_tokens: int | None = Field(default=None, ge=1)  # sampled tokens that end the stage

    @property
    def max_draws(self) -> int:
        """The groups that one step may play."""
        return self.groups + (10 * self.groups if self.max_refills is None else self.max_refills)

    @property
    def pool_size(self) -> int:
        """The attempts that one group may take."""
        return self.balance.budget if self.balance else self.group_size

    @property
    def rewarded(self) -> bool:
        return not (self.teacher and self.teacher.alone)

    @property
    def sequences_per_update(self) -> int:
        return self.groups // self.updates * self.group_size

    @property
    def needs_reference(self) -> bool:
        return self.kl > 0

    def problems(self, played_before: Sequence[str], judge: ModelSettings | None) -> Iterator[str]:
        if self.rubric and not (self.rubric.model or judge):
            yield "the rubric needs a judge: give it a `model`, or the recipe a judge_model"

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.groups % self.updates:
            raise ValueError(f"{self.groups} groups cannot be split into {self.updates} equal updates")
        if self.rewarded and self.group_size < 2:
            raise ValueError("group_size: GRPO compares attempts, so it needs at least 2")
        if self.pool_size < self.group_size:
            raise ValueError(f"balance.budget must be at least group_size, {self.group_size}")
        if self.balance and not any(
            self.balance.band[0] <= passes / self.group_size <= self.balance.band[1]
            for passes in range(self.group_size + 1)
        ):
            raise ValueError(f"balance.band: no share of passes in a group of {self.group_size} lies in it; widen it")
        if not self.rewarded and (self.balance or self.rubric or self.supply or self.forks):
            raise ValueError("with `teacher.alone` there is no reward, so leave out balance, rubric, supply and forks")
        return self


class StageEntry(Record):
    """One item of a recipe's `stages`: the settings, under the name of their kind."""

    sft: Sft | None = None
    distil: Distil | None = None
    grpo: Grpo | None = None
    value: Value | None = None

    @model_validator(mode="before")
    @classmethod
    def _one_kind(cls, value: Any) -> Any:
        value = {value: {}} if isinstance(value, str) else value
        if isinstance(value, dict):
            given = {kind: settings for kind, settings in value.items() if settings is not None}
            given = given if given and value.keys() <= cls.model_fields.keys() else value
            if len(given) != 1:
                kinds = ", ".join(f"`{kind}:`" for kind in cls.model_fields)
                raise ValueError(f"a stage is one of {kinds}, with its settings indented below it")
            return {kind: {} if settings is None else settings for kind, settings in given.items()}
        return value

    @property
    def kind(self) -> str:
        return next(kind for kind, settings in self if settings)

    @property
    def settings(self) -> StageSettings:
        settings: StageSettings = getattr(self, self.kind)
        return settings
