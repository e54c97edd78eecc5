"""Running a recipe's stages in order, and measuring each on held-out tasks."""

from collections.abc import AsyncIterator
from pathlib import Path

from forkyard.core.errors import BadInput, CheckFailed
from forkyard.core.protocols import Progress, World, no_progress
from forkyard.core.records import Record
from forkyard.core.text import listed
from forkyard.experiment.budget import Budget
from forkyard.files.reading import read_text
from forkyard.files.writing import write_text
from forkyard.improve.synthesize.building import as_line
from forkyard.improve.synthesize.loop import RESULT, synthesize
from forkyard.improve.synthesize.records import FILE as TASKS
from forkyard.improve.synthesize.records import Synthesis
from forkyard.rollout.store import locked
from forkyard.scores.comparison import Pairing
from forkyard.scores.reliability import report
from forkyard.train.backends.protocol import TrainingBackend
from forkyard.train.errors import TooLarge
from forkyard.train.failures import keeping_failure
from forkyard.train.identity import claim, refuse_another
from forkyard.train.loading import LoadedRecipe, load_recipe
from forkyard.train.needs import missing_software
from forkyard.train.recipes.files import read_recipe
from forkyard.train.recipes.recipe import Recipe
from forkyard.train.setup import EVALUATION, START, SYNTHESIZED, TrainingSetup
from forkyard.train.stages.assessment import StageResult, gain
from forkyard.worlds import added
from forkyard.worlds.registry import open_world


class Training(Record):
    model: str
    synthesis: Synthesis | None
    stages: tuple[StageResult, ...]
    gain: Pairing | None  # over the recipe's model
    complete: bool  # every held-out attempt has a verdict


async def run_recipe(recipe: Recipe | str | Path, out: str | Path, progress: Progress = no_progress) -> Training:
    """Run what `out` still lacks. The trained model loads as `hf/OUT/model`."""
    if not isinstance(recipe, Recipe):
        recipe = read_recipe(recipe)
    out = Path(out)
    refuse_another(out, recipe, None)
    async with open_world(recipe.world, recipe.options) as world:
        loaded = await _ready(recipe, world, out)
        with locked(out):
            identity = claim(out, recipe, loaded.hashes())
            with keeping_failure(out):
                synthesis = await _synthesized(recipe, out / SYNTHESIZED, progress)
                if synthesis:
                    file = (out / SYNTHESIZED / TASKS).resolve()
                    larger_world = await added.with_tasks(world, added.read_added(file))
                    loaded = await _ready(_adding(recipe, file), larger_world, out)
                backend = _backend(loaded.setup, identity, progress)
                results = [result async for result in _run_stages(loaded, backend, out, progress)]
    policies = [stage.job.folder for stage in loaded.stages if stage.trains_policy]
    evaluated = [out / START, *policies] if loaded.setup.tasks.test else []
    return Training(
        model=f"hf/{out.resolve() / 'model'}",
        synthesis=synthesis,
        stages=tuple(results),
        gain=gain(evaluated[0], evaluated[-1]) if len(evaluated) > 1 else None,
        complete=all(_complete(folder / EVALUATION) for folder in evaluated),
    )


async def train_in_stages(
    recipe: Recipe, world: World, out: Path, budget: Budget, progress: Progress
) -> AsyncIterator[StageResult]:
    """For a longer command, which has the world, the lock on `out` and a budget. Each stage as it ends."""
    loaded = await _ready(recipe, world, out)
    backend = _backend(loaded.setup, claim(out, recipe, loaded.hashes()), progress, budget)
    with keeping_failure(out):
        async for result in _run_stages(loaded, backend, out, progress):
            yield result


async def _run_stages(
    loaded: LoadedRecipe, backend: TrainingBackend, out: Path, progress: Progress
) -> AsyncIterator[StageResult]:
    setup = loaded.setup
    latest = out / START
    await _evaluate(setup, backend, setup.recipe.model.name, latest)
    for stage in loaded.stages:
        await stage.run(setup, backend, progress)
        before = latest
        if stage.trains_policy:
            latest = stage.job.folder
            await _evaluate(setup, backend, f"hf/{stage.job.target}", latest)
        yield await stage.assess(setup, before)


async def _ready(recipe: Recipe, world: World, out: Path) -> LoadedRecipe:
    """Loaded, and checked against this machine and the model's tokenizer."""
    loaded = await load_recipe(recipe, world, out)
    missing = missing_software(recipe)
    if missing:
        raise BadInput(listed("the recipe needs:", missing))
    lengths = await loaded.tokenise(recipe.model.name)
    is_trained = all(stage.job.target.exists() for stage in loaded.stages)
    refusal = None if is_trained or recipe.backend == "verl" else loaded.memory(lengths).refusal
    if refusal:
        raise TooLarge(refusal)
    return loaded


def _adding(recipe: Recipe, file: Path) -> Recipe:
    """A world takes one file of added tasks, so the recipe's own and the new ones are put together."""
    own = recipe.options.get(added.OPTION)
    if own:
        tasks = [*added.read_added(Path(own).expanduser()), *added.read_added(file)]
        file = file.with_name("added.jsonl")
        write_text(file, "".join(map(as_line, tasks)))
    return recipe.model_copy(update={"options": {**recipe.options, added.OPTION: str(file)}})


async def _synthesized(recipe: Recipe, folder: Path, progress: Progress) -> Synthesis | None:
    config = recipe.synthesize
    if not config:
        return None
    if (folder / TASKS).exists() and (folder / RESULT).exists():
        return Synthesis.model_validate_json(read_text(folder / RESULT))
    plan = recipe.plan(recipe.model.name).model_copy(update={"model": config.model or config.designer})
    result = await synthesize(plan, folder, config.designer, config, progress)
    if not result.kept:
        reasons = [candidate.reason for candidate in result.candidates] or ["the designer proposed none"]
        raise CheckFailed(listed(f"{folder}: no valid task was written:", reasons))
    return result


def _backend(setup: TrainingSetup, identity: str, progress: Progress, budget: Budget | None = None) -> TrainingBackend:
    if setup.recipe.backend == "verl":
        from forkyard.train.backends.verl.driver import Verl

        return Verl(setup, progress)
    from forkyard.train.backends.embedded.trainer import Embedded

    return Embedded(setup, identity, progress, budget)


async def _evaluate(setup: TrainingSetup, backend: TrainingBackend, model: str, folder: Path) -> None:
    if setup.tasks.test and not _complete(folder / EVALUATION):
        await backend.evaluate(model, folder / EVALUATION)


def _complete(run: Path) -> bool:
    try:
        return report(run).complete
    except BadInput:  # it has not begun; anything worse comes up again when it is played
        return False
