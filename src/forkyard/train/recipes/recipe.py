"""A recipe: what to train, on which tasks, in which stages, and where."""

import re
from collections.abc import Iterator
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from forkyard.core.records import Record
from forkyard.core.text import secret_values
from forkyard.improve.synthesize.records import SynthesisConfig
from forkyard.models.settings import ModelSettings
from forkyard.rollout.manifest import Plan
from forkyard.train.recipes.methods import Agents, Count, Grpo, Named, StageEntry, StageSettings

FORMAT = 1


class Lora(Record):
    rank: int = Field(default=16, ge=1, le=4096)
    alpha: Count = 32


class Evaluation(Record):
    """The held-out tasks: by default the pool's, or else the test split."""

    world: str | None = None
    options: dict[str, str] = {}
    split: str | None = None
    tasks: tuple[str, ...] = ()
    k: int = Field(default=8, ge=1, le=1000)


class Synthesizing(SynthesisConfig):
    """New tasks to train on, written before the first stage."""

    designer: Named
    model: Named | None = None  # makes the trial attempts; by default the designer


class Cluster(Record):
    nodes: Count = 1
    gpus_per_node: Count = 8
    engine: Literal["vllm", "sglang"] = "vllm"
    tensor_parallel: Count = 1
    sequence_parallel: Count = 1
    offload: bool = False
    teacher_nodes: Count = 1  # besides `nodes`, where a stage has a teacher
    overrides: tuple[str, ...] = ()  # for verl's GRPO trainer, after ours

    @property
    def gpus(self) -> int:
        return self.nodes * self.gpus_per_node

    @property
    def parallel_sizes(self) -> dict[str, int]:
        return {"tensor_parallel": self.tensor_parallel, "sequence_parallel": self.sequence_parallel}


class Recipe(Record):
    format: Literal[1] = 1
    world: str
    options: dict[str, str] = {}
    model: Named
    agent: Agents = "tools"
    user_model: Named | None = None
    judge_model: Named | None = None
    pool: str | None = None
    split: str | None = None
    tasks: tuple[str, ...] = ()
    synthesize: Synthesizing | None = None
    stages: tuple[StageEntry, ...] = Field(max_length=100)
    evaluate: Evaluation | None = Evaluation()
    seed: int = Field(default=0, ge=0, lt=2**31)
    max_steps: Count = 50
    max_prompt: Count | None = None
    max_sequence: Count = 8192
    concurrency: int = Field(default=64, ge=1, le=10_000)
    retries: int = Field(default=2, ge=0)
    lora: Lora | None = None
    bf16: bool | None = None
    recompute: bool | None = None
    save_every: Count = 5
    log_with: tuple[Literal["tensorboard", "wandb"], ...] = ()
    backend: Literal["embedded", "verl"] = "embedded"
    cluster: Cluster = Cluster()

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        problems = [*self._contradictions(), *self._stage_problems(), *self._cluster_problems()]
        if problems:
            raise ValueError("; ".join(problems))
        return self

    def _contradictions(self) -> Iterator[str]:
        if not self.stages:
            yield "stages: give at least one"
        if self.model.provider in ("vllm", "sglang"):
            yield (
                f"model: a server that is already running cannot be given new weights. Give hf/{self.model.model} with "
                f"`backend: verl`, which starts {self.model.provider} itself (docs/gpu.md)"
            )
        elif self.model.provider != "hf":
            yield "model: training needs the weights, so give hf/REPO_OR_FOLDER"
        if self.model.temperature == 0 and any(stage.grpo for stage in self.stages):
            yield "model.temperature: at 0 a group's attempts are all the same, so GRPO has nothing to compare"
        if self.pool and (self.split or self.tasks):
            yield "pool names the tasks, so leave out split and tasks"
        if self.max_prompt and self.max_prompt >= self.max_sequence:
            yield "max_prompt must be below max_sequence, which includes it"

        if self.synthesize and (self.pool or self.tasks or self.split not in (None, "train")):
            yield "synthesize adds to the train split, so leave out pool, split and tasks"

    def _stage_problems(self) -> Iterator[str]:
        for name, stage in self.named_stages.items():
            played = self.played_before(name)
            for source in stage.sources:
                if re.fullmatch(r"\d+-(sft|distil|grpo|value)", source) and source not in played:
                    yield f"{name}: {source} is not an earlier `distil` or `grpo` stage"
            for problem in stage.problems(played, self.judge_model):
                yield f"{name}: {problem}"

    def _cluster_problems(self) -> Iterator[str]:
        cluster = self.cluster
        if self.backend == "embedded":
            if cluster != Cluster():
                yield "cluster needs `backend: verl`"
            return
        for name, size in cluster.parallel_sizes.items():
            if cluster.gpus % size:
                yield f"cluster.{name}: {cluster.gpus} GPUs cannot be split into sets of {size}"
                return
        named = secret_values({key.strip(): value for key, _, value in (o.partition("=") for o in cluster.overrides)})
        if named:
            yield f"cluster.overrides is stored, and {len(named)} of them look secret; set those on the nodes instead"
        grpo = [stage.grpo for stage in self.stages if stage.grpo]
        if any(stage.supply for stage in grpo):
            yield "supply needs the embedded trainer, as verl trains only on what its engine sampled"
        if any(stage.forks for stage in grpo):
            yield "forks needs the embedded trainer, as verl plays each attempt of a group by itself"
        if any(stage.until_tokens for stage in grpo):
            yield "until_tokens needs the embedded trainer; give verl a number of steps"
        if any(s.teacher and (s.teacher.loss == "js" or s.teacher.model.provider != "hf") for s in grpo):
            yield "verl starts the teacher itself, so give it as hf/REPO_OR_FOLDER, with the loss k1, k2 or k3"
        for model in filter(None, [self.user_model, self.judge_model, *map(self.rubric_judge, grpo)]):
            if model.address != model.stored().address:
                yield f"verl's workers are not told the password or query in the address of {model.name}; use key_env"
        ranks = cluster.gpus // cluster.sequence_parallel
        for stage in self.stages:
            rows = stage.settings.sequences_per_update
            if rows % ranks:
                yield f"an update's {rows} sequences cannot be shared equally by {ranks} data-parallel ranks"

    @property
    def stage_names(self) -> list[str]:
        return list(self.named_stages)

    @property
    def named_stages(self) -> dict[str, StageSettings]:
        return {f"{number}-{stage.kind}": stage.settings for number, stage in enumerate(self.stages, 1)}

    @property
    def gpus(self) -> int:
        """With a teacher's."""
        if any(stage.grpo and stage.grpo.teacher for stage in self.stages):
            return self.cluster.gpus + self.cluster.teacher_nodes * self.cluster.gpus_per_node
        return self.cluster.gpus

    @property
    def models(self) -> list[ModelSettings]:
        """Every one that it names."""
        return list(_models_in(self))

    def played_before(self, name: str) -> list[str]:
        earlier = self.stage_names[: self.stage_names.index(name)]
        return [one for one in earlier if self.named_stages[one].plays]

    def rubric_judge(self, stage: Grpo) -> ModelSettings | None:
        if not stage.rubric:
            return None
        return stage.rubric.model or self.judge_model

    def start_of(self, stage: StageSettings, name: str) -> ModelSettings:
        """The settings of the weights that a stage starts from."""
        return (stage.own_model or self.model).model_copy(update={"name": name})

    def rate(self, stage: StageSettings) -> float:
        return stage.learning_rate or (1e-4 if self.lora else stage.default_rate)

    def plan(self, model: str, **changes: Any) -> Plan:
        """How the weights named `model` are played."""
        shared = {name: getattr(self, name) for name in Plan.model_fields.keys() & type(self).model_fields.keys()}
        return Plan.model_validate(shared | {"model": self.model.model_copy(update={"name": model})} | changes)


def _models_in(value: object) -> Iterator[ModelSettings]:
    if isinstance(value, ModelSettings):
        yield value
    elif isinstance(value, Record | tuple):
        for item in dict(value).values() if isinstance(value, Record) else value:
            yield from _models_in(item)
