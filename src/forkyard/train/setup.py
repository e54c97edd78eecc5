"""A recipe with its tasks and data at hand and checked, and what a backend is asked to do with it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from forkyard.agents.registry import load_agent
from forkyard.analysis.values import refuse_unresumable
from forkyard.core.episodes import Briefing
from forkyard.core.errors import AttemptError, BadInput
from forkyard.core.protocols import World
from forkyard.core.records import derive, digest
from forkyard.core.tasks import Task
from forkyard.core.text import listed
from forkyard.layers.files import read_layers
from forkyard.models.registry import local_files
from forkyard.rollout.manifest import Plan
from forkyard.rollout.store import read_run
from forkyard.train.data.demonstrations import Demonstrations, encode, gather
from forkyard.train.data.round_trip import check_round_trip
from forkyard.train.data.samples import TrainingSample
from forkyard.train.data.scoring import refuse_another_vocabulary
from forkyard.train.data.tasks import TrainingTasks, divide
from forkyard.train.recipes.methods import Distil, Grpo, Sft, Supervised, sources
from forkyard.train.recipes.recipe import Recipe
from forkyard.train.rl.curriculum import CurriculumStage, lesson_of
from forkyard.worlds.starts import options_with

ROLLOUTS = "rollouts"  # the run in which a stage keeps what it played


@dataclass(frozen=True)
class TrainingSetup:
    recipe: Recipe
    world: World
    tasks: TrainingTasks
    demonstrations: dict[str, Demonstrations]  # by stage, as is the next; only those that need no model
    lessons: dict[str, CurriculumStage]

    def rollout_plan(self, job: "StageJob", k: int, group: int) -> Plan:
        lesson = self.lessons[job.folder.name]
        own = {
            "tasks": lesson.tasks,
            "layers": lesson.layers,
            "options": options_with(self.recipe.options, lesson.derived),
        }
        return self.recipe.plan(job.start, split=None, k=k, group=group, **own)

    def test_plan(self, model: str) -> Plan:
        wanted = self.recipe.evaluate
        assert wanted is not None
        own = wanted.world or wanted.options
        elsewhere = {"world": wanted.world or self.recipe.world, "options": wanted.options} if own else {}
        # Playing again the very samples that selected a pool would bias the baseline towards its bands.
        seed = derive(self.recipe.seed, "held out") if self.recipe.pool else self.recipe.seed
        tasks = [task.id for task in self.tasks.test]
        return self.recipe.plan(model, split=None, tasks=tasks, k=wanted.k, seed=seed, **elsewhere)

    @property
    def content(self) -> dict[str, str]:
        """Hashes of what the recipe's names stand for."""
        hashes = {f"the world's {name}": value for name, value in self.world.hashes.items()}
        hashes["the training tasks"] = digest([task.digest for task in self.tasks.train])
        hashes["the held-out tasks"] = digest([task.digest for task in self.tasks.test])
        hashes["the agent"] = load_agent(self.recipe.agent, self.tasks.train)[1] or ""
        files = sorted(Path(self.recipe.model.model).expanduser().glob("*.safetensors"))
        hashes["the starting weights"] = digest([_glimpse(file) for file in files])
        for name, lesson in self.lessons.items():
            hashes[f"the tasks and layers of {name}"] = digest([lesson.tasks, lesson.layers])
            hashes |= {f"the rubric of {name}": digest(lesson.rubric)} if lesson.rubric else {}
        for name, stage in self.recipe.named_stages.items():
            if isinstance(stage, Distil):
                hashes[f"the layers of {name}"] = digest(read_layers(*stage.layers))
            elif name not in self.demonstrations and not isinstance(stage, Grpo):
                hashes[f"the data of {name}"] = digest([_outcomes(self.recipe, run) for run in sources(stage)])
        for name, found in self.demonstrations.items():
            if self.recipe.named_stages[name].model_dump()["data"] != "solutions":
                said = [digest([message.to_chat() for message in c.messages]) for c in found.conversations]
                hashes[f"the data of {name}"] = digest(said)
        return hashes


def _outcomes(recipe: Recipe, run: str) -> object:
    if run in recipe.stage_names:
        return run
    with read_run(Path(run)) as store:
        return [(task.digest, store.outcomes(task.id)) for task in store.manifest.tasks]


def _glimpse(file: Path) -> str:
    """A few bytes from all over a file that is too large to read for this."""
    with file.open("rb") as opened:
        size = file.stat().st_size
        return digest([os.pread(opened.fileno(), 64, size * part // 256) for part in range(256)])


class StageJob(NamedTuple):
    """One stage. It takes the weights named `start`, works in `folder` and leaves a model in `target`."""

    start: str
    folder: Path
    target: Path
    identity: str  # of the recipe and its content; a checkpoint with another is refused


class TrainingBackend(Protocol):
    async def evaluate(self, model: str, out: Path) -> None: ...

    async def sft(self, job: StageJob, stage: Supervised, conversations: list[list[TrainingSample]]) -> None: ...

    async def grpo(self, job: StageJob, stage: Grpo) -> None: ...


async def assemble(recipe: Recipe, world: World) -> TrainingSetup:
    """Everything that can be checked without the model's files."""
    tasks = await divide(recipe, world)
    load_agent(recipe.agent, tasks.train)
    shown, lessons = {}, {}
    for name, stage in recipe.named_stages.items():
        if isinstance(stage, Grpo):
            lessons[name] = await lesson_of(recipe, stage, world, tasks.train)
        elif isinstance(stage, Distil):
            _check_teacher(recipe, stage, tasks.train)
        elif isinstance(stage, Sft) and not stage.credit and stage.data not in recipe.stage_names:
            shown[name] = await gather(recipe, stage, world, tasks)
    return TrainingSetup(recipe, world, tasks, shown, lessons)


def _check_teacher(recipe: Recipe, stage: Distil, tasks: Sequence[Task]) -> None:
    name = stage.agent or recipe.agent
    agent, _ = load_agent(name, tasks)
    if not stage.teacher and getattr(agent, "needs_model", False):
        raise BadInput(f"distil: the {name} agent needs a model, so give `teacher`")
    if stage.credit and stage.credit.values == "forks":
        refuse_unresumable(agent, name)


async def briefing_of(course: TrainingSetup, task: Task) -> Briefing:
    try:
        async with course.world.open(task, course.recipe.seed) as instance:
            return instance.briefing
    except AttemptError as error:
        raise BadInput(f"task {task.id} does not open: {error}") from None


async def tokenise(course: TrainingSetup, model: str, downloads: bool = True) -> dict[str, list[list[TrainingSample]]]:
    """Check the codec and the token budget, and give each supervised stage's samples. It loads no weights."""
    from transformers import AutoConfig

    from forkyard.models.pretrained import context_of, load, load_codec

    recipe = course.recipe
    if recipe.backend == "verl" and recipe.cluster.engine == "sglang" and recipe.model.vision:
        raise BadInput("verl's SGLang server takes no settings for images; use `engine: vllm`, or `vision: {}`")
    codec = load_codec(recipe.model.model_copy(update={"name": model}))
    check_round_trip(codec)
    for teacher in (stage.grpo.teacher.model for stage in recipe.stages if stage.grpo and stage.grpo.teacher):
        if codec.vision and teacher.provider != "hf":
            raise BadInput(f"the teacher {teacher.name} cannot be shown images; give it as hf/REPO_OR_FOLDER")
        if downloads or local_files(teacher.model):
            refuse_another_vocabulary(codec.tokenizer, teacher)
    config = load(AutoConfig, model)
    heads = getattr(config.get_text_config(), "num_attention_heads", 0)
    for name in ("tensor_parallel", "sequence_parallel"):
        size = getattr(recipe.cluster, name)
        if heads % size:
            raise BadInput(f"cluster.{name}: the model's {heads} attention heads cannot be shared by {size} GPUs")
    budget, long = min(recipe.max_sequence, context_of(config)), []
    room = min(recipe.max_prompt or budget, budget - 1)
    for task in course.tasks.train:
        briefing = await briefing_of(course, task)
        length = len(codec.prompt(briefing.messages(), briefing.tools).ids)
        if length > room:
            long.append(f"task {task.id}: {length:,} tokens")
    if long:
        title = f"these prompts are over the budget of {room:,} tokens (max_prompt, max_sequence, the model's context):"
        raise BadInput(listed(title, long))
    return {
        name: encode(found, codec, briefing, budget, drop_long=getattr(recipe.named_stages[name], "clean", False))
        for name, found in course.demonstrations.items()
    }
