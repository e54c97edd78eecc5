"""Reading and checking all that a recipe names, before any stage runs."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from forkyard.agents.registry import load_agent
from forkyard.core.errors import BadInput
from forkyard.core.protocols import World
from forkyard.core.records import digest
from forkyard.core.text import listed
from forkyard.models.registry import local_files
from forkyard.train.data.round_trip import check_round_trip
from forkyard.train.data.tasks import choose_tasks
from forkyard.train.memory.workload import Lengths
from forkyard.train.recipes.recipe import Cluster, Recipe
from forkyard.train.setup import TrainingSetup
from forkyard.train.stages.base import Stage
from forkyard.train.stages.sequence import stages_of

if TYPE_CHECKING:  # it loads torch
    from forkyard.train.memory.estimate import MemoryEstimate


@dataclass(frozen=True)
class LoadedRecipe:
    setup: TrainingSetup
    stages: list[Stage[Any]]

    async def tokenise(self, model: str, downloads: bool = True) -> Lengths:
        """Check the codec and the token budget, and let each stage encode its data. It loads no weights."""
        from transformers import AutoConfig

        from forkyard.models.pretrained import context_of, load, load_codec

        recipe = self.setup.recipe
        if recipe.backend == "verl" and recipe.cluster.engine == "sglang" and recipe.model.vision:
            raise BadInput("verl's SGLang server takes no settings for images; use `engine: vllm`, or `vision: {}`")
        codec = load_codec(recipe.model.model_copy(update={"name": model}))
        check_round_trip(codec)
        config = load(AutoConfig, model)
        _check_heads(getattr(config.get_text_config(), "num_attention_heads", 0), recipe.cluster)
        budget = min(recipe.max_sequence, context_of(config))
        room = min(recipe.max_prompt or budget, budget - 1)
        too_long, longest, query = [], 0, ""
        for task in self.setup.tasks.train:
            briefing = await self.setup.briefing_of(task)
            length = len(codec.prompt(briefing.messages(), briefing.tools).ids)
            longest, query = max(longest, length), max(query, briefing.query, key=len)
            if length > room:
                too_long.append(f"task {task.id}: {length:,} tokens")
        if too_long:
            limits = "max_prompt, max_sequence, the model's context"
            raise BadInput(listed(f"these prompts are over the budget of {room:,} tokens ({limits}):", too_long))
        for stage in self.stages:
            stage.tokenise(codec, briefing, budget, downloads)
        return Lengths.of(recipe, longest, len(codec.tokenizer.tokenize(query)), budget)

    def memory(self, lengths: Lengths, gpu_gb: float | None = None, downloads: bool = True) -> "MemoryEstimate":
        """For the embedded trainer, on this machine or on a GPU of that size."""
        from forkyard.train.memory.device import Device
        from forkyard.train.memory.estimate import estimate
        from forkyard.train.memory.footprint import Footprint, bytes_beside
        from forkyard.train.memory.shape import shape_of

        recipe, device = self.setup.recipe, Device.gpu_of(gpu_gb) if gpu_gb else Device.here()
        stages = {}
        for stage in self.stages:
            own = stage.settings.own_model
            shape = shape_of((own if own and (downloads or local_files(own.model)) else recipe.model).name)
            beside = bytes_beside(recipe, stage.settings, device, downloads)
            footprint = Footprint(shape, recipe, stage.settings, device, beside)
            stages[stage.name] = footprint, stage.workload(lengths, device.is_gpu)
        held_out = len(self.setup.tasks.test) * (recipe.evaluate.k if recipe.evaluate else 0)
        return estimate(stages, lengths.in_play(min(held_out, recipe.concurrency)))

    def hashes(self) -> dict[str, str]:
        """Of what the recipe's names stand for. Call `tokenise` first, since it may leave conversations out."""
        recipe, tasks = self.setup.recipe, self.setup.tasks
        hashes = {f"the world's {name}": value for name, value in self.setup.world.hashes.items()}
        hashes["the training tasks"] = digest([task.digest for task in tasks.train])
        hashes["the held-out tasks"] = digest([task.digest for task in tasks.test])
        _, revision = load_agent(recipe.agent, tasks.train)
        hashes["the agent"] = revision or ""
        weights = sorted(Path(recipe.model.model).expanduser().glob("*.safetensors"))
        hashes["the starting weights"] = digest([_sampled_hash(file) for file in weights])
        for stage in self.stages:
            hashes |= stage.hashes()
        return hashes


async def load_recipe(recipe: Recipe, world: World, out: Path) -> LoadedRecipe:
    """It checks everything that can be checked without the model's files."""
    setup = TrainingSetup(recipe, world, await choose_tasks(recipe, world))
    load_agent(recipe.agent, setup.tasks.train)
    stages = stages_of(recipe, out)
    for stage in stages:
        await stage.load(setup)
    return LoadedRecipe(setup, stages)


def _check_heads(heads: int, cluster: Cluster) -> None:
    for name, size in cluster.parallel_sizes.items():
        if heads % size:
            raise BadInput(f"cluster.{name}: the model's {heads} attention heads cannot be shared by {size} GPUs")


def _sampled_hash(file: Path) -> str:
    """Of a few bytes from all over a file that is too large to read whole."""
    with file.open("rb") as opened:
        size = file.stat().st_size
        return digest([os.pread(opened.fileno(), 64, size * part // 256) for part in range(256)])
