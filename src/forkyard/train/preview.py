"""A dry run: what a recipe would start, checked as far as this machine allows."""

from collections.abc import Iterator
from pathlib import Path

from forkyard.analysis.pool import read_pool
from forkyard.core.records import Record
from forkyard.models.registry import lacking, local_files
from forkyard.train import needs
from forkyard.train.identity import refuse_another
from forkyard.train.loading import LoadedRecipe, load_recipe
from forkyard.train.memory.workload import Lengths
from forkyard.train.recipes.recipe import Recipe
from forkyard.train.setup import SYNTHESIZED
from forkyard.train.stages.sequence import stages_of
from forkyard.worlds.downloads import NotDownloaded, no_downloads
from forkyard.worlds.registry import open_world


class StagePreview(Record):
    name: str
    summary: str
    command: tuple[str, ...] = ()  # with the verl backend, as are the overrides
    overrides: tuple[str, ...] = ()


class Preview(Record):
    model: str
    world: str
    backend: str
    gpus: int
    out: str
    train_tasks: int | None  # None when the world or its data is missing
    test_tasks: int | None
    tokens_checked: bool  # the codec and the token budget, which take the model's files and transformers
    memory_gb: float | None  # the embedded trainer's estimated peak, which takes them too
    fits: bool | None
    stages: tuple[StagePreview, ...]
    missing: tuple[str, ...]


async def preview(recipe: Recipe, out: Path, gpu_gb: float | None = None) -> Preview:
    """With `gpu_gb`, memory is estimated for a GPU of that size, and not for this machine."""
    absent = needs.missing_data(recipe)
    loaded = None
    lengths = None
    if not absent:
        try:
            with no_downloads():
                async with open_world(recipe.world, recipe.options) as world:
                    loaded = await load_recipe(recipe, world, out)
                    lengths = await _check_tokens(loaded)
        except NotDownloaded as error:
            absent.append(str(error))
    elif recipe.pool and Path(recipe.pool).exists():
        read_pool(Path(recipe.pool))
    refuse_another(out, recipe, loaded.hashes() if loaded and lengths else None)
    memory = (
        loaded.memory(lengths, gpu_gb, downloads=False) if loaded and lengths and recipe.backend != "verl" else None
    )
    absent += [f"memory: {memory.refusal}"] if memory and memory.refusal else []
    return Preview(
        model=recipe.model.name,
        world=recipe.world,
        backend=recipe.backend,
        gpus=recipe.gpus if recipe.backend == "verl" else 0,
        out=str(out),
        train_tasks=len(loaded.setup.tasks.train) if loaded else None,
        test_tasks=len(loaded.setup.tasks.test) if loaded else None,
        tokens_checked=lengths is not None,
        memory_gb=memory and round(memory.peak / 1e9, 2),
        fits=memory and not memory.refusal,
        stages=tuple(_stage_previews(recipe, out)),
        missing=(*needs.missing_software(recipe), *absent, *needs.missing_resources(recipe)),
    )


async def _check_tokens(loaded: LoadedRecipe) -> Lengths | None:
    """None if this machine lacks the model's files or transformers."""
    files = local_files(loaded.setup.recipe.model.model)
    if not files or lacking("local"):
        return None
    return await loaded.tokenise(f"hf/{files}", downloads=False)


def _stage_previews(recipe: Recipe, out: Path) -> Iterator[StagePreview]:
    config = recipe.synthesize
    if config:
        yield StagePreview(name=SYNTHESIZED, summary=f"{config.count} ideas for tasks, by {config.designer.name}")
    trained = f"LoRA of rank {recipe.lora.rank}" if recipe.lora else "all parameters"
    for stage in stages_of(recipe, out):
        summary = f"{stage.summary()}; {trained}, rate {recipe.rate(stage.settings):g}"
        command, overrides = stage.verl_command() if recipe.backend == "verl" else ((), ())
        yield StagePreview(name=stage.name, summary=summary, command=command, overrides=overrides)
