"""Running a recipe's stages in order, and measuring each on held-out tasks."""

from pathlib import Path

from forkyard.core.errors import BadInput, CheckFailed
from forkyard.core.protocols import Progress
from forkyard.core.records import Record
from forkyard.core.text import listed
from forkyard.files.reading import read_text
from forkyard.files.writing import copy_file, write_text
from forkyard.improve.synthesize.building import as_line
from forkyard.improve.synthesize.loop import RESULT, synthesize
from forkyard.improve.synthesize.records import FILE as TASKS
from forkyard.improve.synthesize.records import Synthesis
from forkyard.rollout.store import locked
from forkyard.scores.comparison import Pairing
from forkyard.scores.reliability import report
from forkyard.train.data.samples import TrainingSample
from forkyard.train.identity import claim, refuse_another
from forkyard.train.needs import missing_software
from forkyard.train.recipes.files import read_recipe
from forkyard.train.recipes.methods import Grpo, Imitation, Supervised, Value
from forkyard.train.recipes.recipe import Recipe
from forkyard.train.setup import StageJob, TrainingBackend, TrainingSetup, assemble, tokenise
from forkyard.train.stages.assessment import StageResult, assess, gain
from forkyard.train.stages.jobs import START, SYNTHESIZED, jobs
from forkyard.train.value import model as value
from forkyard.worlds import added
from forkyard.worlds.registry import open_world


class Training(Record):
    model: str
    synthesis: Synthesis | None
    stages: tuple[StageResult, ...]
    gain: Pairing | None  # over the recipe's model
    complete: bool  # every held-out attempt has a verdict


async def run_recipe(recipe: Recipe | str | Path, out: str | Path, progress: Progress = lambda *_: None) -> Training:
    """Run what `out` still lacks. The trained model loads as `hf/OUT/model`."""
    recipe, out = recipe if isinstance(recipe, Recipe) else read_recipe(recipe), Path(out)
    refuse_another(out, recipe, None)
    async with open_world(recipe.world, recipe.options) as world:
        course = await assemble(recipe, world)
        refuse_another(out, recipe, course.content)
        missing = missing_software(recipe)
        if missing:
            raise BadInput(listed("the recipe needs:", missing))
        samples = await tokenise(course, recipe.model.name)
        with locked(out):
            identity = claim(out, recipe, course.content)
            synthesis = await _synthesized(recipe, out / SYNTHESIZED, progress)
            if synthesis:
                file = (out / SYNTHESIZED / TASKS).resolve()
                recipe = _adding(recipe, file)
                course = await assemble(recipe, await added.with_tasks(world, added.read_added(file)))
                samples = await tokenise(course, recipe.model.name)
            backend, stages, latest = _backend(course, progress), [], out / START
            await _measure(course, backend, recipe.model.name, latest)
            for job, stage in jobs(recipe, out, identity):
                if not job.target.exists():
                    job.folder.mkdir(exist_ok=True)
                    await _train(course, backend, job, stage, samples.get(job.folder.name), progress)
                if isinstance(stage, Value):
                    copy_file(job.folder / value.FILE, job.target / value.FILE)
                else:
                    await _measure(course, backend, f"hf/{job.target}", job.folder)
                stages.append(await assess(course, job, stage, latest))
                latest = latest if isinstance(stage, Value) else job.folder
    measured = [out / START, *(out / name for name, s in recipe.named_stages.items() if not isinstance(s, Value))]
    return Training(
        model=f"hf/{out.resolve() / 'model'}",
        synthesis=synthesis,
        stages=tuple(stages),
        gain=gain(course, out / START, latest) if len(measured) > 1 else None,
        complete=not course.tasks.test or all(_complete(folder / "eval") for folder in measured),
    )


def _adding(recipe: Recipe, file: Path) -> Recipe:
    """A world takes one file of added tasks, so the recipe's own and the new ones are put together."""
    own = recipe.options.get(added.OPTION)
    if own:
        tasks = [*added.read_added(Path(own).expanduser()), *added.read_added(file)]
        file = file.with_name("added.jsonl")
        write_text(file, "".join(map(as_line, tasks)))
    return recipe.model_copy(update={"options": {**recipe.options, added.OPTION: str(file)}})


async def _synthesized(recipe: Recipe, folder: Path, progress: Progress) -> Synthesis | None:
    order = recipe.synthesize
    if not order:
        return None
    if (folder / TASKS).exists() and (folder / RESULT).exists():
        return Synthesis.model_validate_json(read_text(folder / RESULT))
    plan = recipe.plan(recipe.model.name).model_copy(update={"model": order.model or order.designer})
    result = await synthesize(plan, folder, order.designer, order, progress)
    if not result.kept:
        raise CheckFailed(
            listed(
                f"{folder}: no valid task was written:",
                [c.reason for c in result.candidates] or ["the designer proposed none"],
            )
        )
    return result


async def _train(
    course: TrainingSetup,
    backend: TrainingBackend,
    job: StageJob,
    stage: Supervised | Grpo,
    samples: list[list[TrainingSample]] | None,
    progress: Progress,
) -> None:
    """`samples` are those that were at hand before any stage ran."""
    from forkyard.train.data import sft_data as materials

    if isinstance(stage, Grpo):
        await backend.grpo(job, stage)
        return
    if samples is not None:
        materials.leave(job.folder, course.demonstrations[job.folder.name])
    elif isinstance(stage, Imitation):
        samples = await materials.imitated(course, job, stage, progress)
    else:
        assert isinstance(stage, Value)
        samples = materials.valued(course, job, stage)
    await backend.sft(job, stage, samples)


def _backend(course: TrainingSetup, progress: Progress) -> TrainingBackend:
    if course.recipe.backend == "verl":
        from forkyard.train.backends.verl.driver import Verl

        return Verl(course, progress)
    from forkyard.train.backends.embedded.trainer import Embedded

    return Embedded(course, progress)


async def _measure(course: TrainingSetup, backend: TrainingBackend, model: str, folder: Path) -> None:
    if course.tasks.test and not _complete(folder / "eval"):
        await backend.evaluate(model, folder / "eval")


def _complete(run: Path) -> bool:
    try:
        return report(run).complete
    except BadInput:  # it has not begun; anything worse comes up again when it is played
        return False
