"""A dry run: what a recipe would start, checked as far as this machine allows."""

from pathlib import Path

from forkyard.analysis.pool import read_pool
from forkyard.core.records import Record
from forkyard.models.registry import lacking, local_files
from forkyard.train import needs
from forkyard.train.backends.verl import commands
from forkyard.train.identity import refuse_another
from forkyard.train.recipes.methods import Distil, Grpo, Imitation, Supervised, Value, sources
from forkyard.train.recipes.recipe import Recipe
from forkyard.train.setup import assemble, tokenise
from forkyard.train.stages.jobs import SYNTHESIZED, jobs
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
    stages: tuple[StagePreview, ...]
    missing: tuple[str, ...]


async def preview(recipe: Recipe, out: Path) -> Preview:
    course, tokens_checked, absent = None, False, needs.missing_data(recipe)
    if not absent:
        try:
            with no_downloads():
                async with open_world(recipe.world, recipe.options) as world:
                    course = await assemble(recipe, world)
                    files = local_files(recipe.model.model)
                    tokens_checked = bool(files and not lacking("local"))
                    if tokens_checked:
                        await tokenise(course, f"hf/{files}", downloads=False)
        except NotDownloaded as error:
            absent.append(str(error))
    elif recipe.pool and Path(recipe.pool).exists():
        read_pool(Path(recipe.pool))
    refuse_another(out, recipe, course.content if course else None)
    stages, verl = [], recipe.backend == "verl"
    order = recipe.synthesize
    if order:
        stages.append(
            StagePreview(name=SYNTHESIZED, summary=f"{order.count} ideas for tasks, by {order.designer.name}")
        )
    for job, stage in jobs(recipe, out, ""):
        started = commands.for_stage(recipe, job, stage)._asdict() if verl else {}
        stages.append(StagePreview(name=job.folder.name, summary=_summary(recipe, stage), **started))
    return Preview(
        model=recipe.model.name,
        world=recipe.world,
        backend=recipe.backend,
        gpus=recipe.gpus if verl else 0,
        out=str(out),
        train_tasks=len(course.tasks.train) if course else None,
        test_tasks=len(course.tasks.test) if course else None,
        tokens_checked=tokens_checked,
        stages=tuple(stages),
        missing=(*needs.missing_software(recipe), *absent, *needs.missing_resources(recipe)),
    )


def _summary(recipe: Recipe, stage: Supervised | Grpo) -> str:
    how = f"{f'LoRA of rank {recipe.lora.rank}' if recipe.lora else 'all parameters'}, rate {recipe.rate(stage):g}"
    if isinstance(stage, Grpo):
        extras = "".join(f", {name}" for name in ("balance", "teacher", "rubric", "supply") if getattr(stage, name))
        return f"steps: {stage.steps}, groups: {stage.groups} of {stage.group_size}{extras}; {how}"
    if isinstance(stage, Distil):
        data = f"{stage.k} attempts a task by {stage.teacher.name if stage.teacher else stage.agent}"
    else:
        data = ", ".join(sources(stage)) or (
            "the earlier stages' episodes" if isinstance(stage, Value) else "solutions"
        )
    data += f", with credit from {stage.credit.values}" if isinstance(stage, Imitation) and stage.credit else ""
    return f"{data}{f' (at most {stage.limit})' * bool(stage.limit)}, epochs: {stage.epochs}; {how}"
