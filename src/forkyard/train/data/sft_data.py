"""What a supervised stage learns from, when that has to be played or valued first."""

import json
from collections import Counter
from pathlib import Path

from forkyard.core.errors import AttemptError, BadInput, CheckFailed
from forkyard.core.protocols import Progress, labelled
from forkyard.experiment.evaluation import evaluate
from forkyard.experiment.held_out import HeldOut
from forkyard.files.reading import read_text
from forkyard.files.writing import write_text
from forkyard.layers.files import read_layers
from forkyard.models.pretrained import context_of, load, load_codec
from forkyard.rollout.export import to_chat
from forkyard.rollout.store import read_run
from forkyard.train.data.credit import rising, values_of
from forkyard.train.data.demonstrations import Demonstrations, add_rising, encode, failures_in, narrow, passes_in
from forkyard.train.data.samples import TrainingSample
from forkyard.train.recipes.methods import Distil, Imitation, Sft, Value
from forkyard.train.setup import ROLLOUTS, StageJob, TrainingSetup, briefing_of
from forkyard.train.value import model as value

DATA, COUNTS = "data.jsonl", "counts.json"


async def imitated(
    course: TrainingSetup, job: StageJob, stage: Imitation, progress: Progress
) -> list[list[TrainingSample]]:
    recipe = course.recipe
    if isinstance(stage, Distil):
        run = await _collect(course, job, stage, progress)
    else:
        assert isinstance(stage, Sft)
        run = _run_named(stage.data, course, job)
    found = passes_in(run, recipe, stage, course.tasks)
    narrow(found, recipe, stage, course.tasks)
    if stage.credit:
        failed = failures_in(run, stage, course.tasks, found.left_out)
        values = await values_of(run, failed, stage.credit, job.folder, progress)
        found.left_out["without_values"] = len(failed) - len(values)
        add_rising(found, run, {key: rising(values[key], stage.credit.threshold) for key in failed if key in values})
    start = recipe.start_of(stage, job.start)
    codec, budget = load_codec(start), _budget(course, start.name)
    samples = encode(found, codec, await briefing_of(course, course.tasks.train[0]), budget, drop_long=stage.clean)
    if not samples:
        causes = ", ".join(f"{n} {why.replace('_', ' ')}" for why, n in found.left_out.items() if n)
        raise CheckFailed(
            f"{job.folder.name}: there is no success to learn from in {run} (left out: {causes or 'nothing'}). "
            "The episodes and the earlier stages' work are kept"
        )
    leave(job.folder, found)
    return samples


def valued(course: TrainingSetup, job: StageJob, stage: Value) -> list[list[TrainingSample]]:
    recipe, counts = course.recipe, Counter[str]()
    runs = [_run_named(name, course, job) for name in stage.data or recipe.played_before(job.folder.name)]
    examples, tasks = value.labelled(runs, HeldOut(course.tasks.barred), stage.limit, recipe.seed, counts)
    start = recipe.start_of(stage, job.start)
    codec = load_codec(start)
    card = value.new_card(_budget(course, start.name), tasks)
    write_text(job.folder / value.FILE, card.model_dump_json())
    write_text(job.folder / DATA, "".join(json.dumps({"record": r, "passed": p}) + "\n" for r, p in examples))
    write_text(job.folder / COUNTS, json.dumps(counts))
    return [[card.answers(codec, record)[0 if passed else 1]] for record, passed in examples]


def leave(folder: Path, found: Demonstrations) -> None:
    """The stage's data, in the form that `sft` reads."""
    lines = ({"task": c.task} | to_chat(c.messages, c.tools, c.taught) for c in found.conversations)
    write_text(folder / DATA, "".join(json.dumps(line) + "\n" for line in lines))
    counts = {"conversations": len(found.conversations), "from_failures": found.from_failures}
    write_text(folder / COUNTS, json.dumps(counts | {f"left_out_{why}": n for why, n in found.left_out.items()}))


def read_counts(folder: Path) -> dict[str, int]:
    try:
        return dict(json.loads(read_text(folder / COUNTS)))
    except (BadInput, ValueError, TypeError):  # a GRPO stage has none
        return {}


async def _collect(course: TrainingSetup, job: StageJob, stage: Distil, progress: Progress) -> Path:
    own = {"model": stage.teacher, "agent": stage.agent or course.recipe.agent, "layers": read_layers(*stage.layers)}
    ids, run = [task.id for task in course.tasks.train], job.folder / ROLLOUTS
    plan = course.recipe.plan(job.start, split=None, tasks=ids, k=stage.k).model_copy(update=own)
    label = f"{job.folder.name}, teacher"
    await evaluate(plan, run, labelled(progress, label))
    with read_run(run) as store:
        errors = [(id, n) for id in ids for n, outcome in store.outcomes(id).items() if outcome == "error"]
        if 2 * len(errors) > len(ids) * stage.k and (error := store.get(*errors[0]).error):
            raise AttemptError(
                f"{len(errors)} of the teacher's attempts stayed in error ({error.message}). "
                "Mend that, and the same command resumes"
            )
    return run


def _run_named(name: str, course: TrainingSetup, job: StageJob) -> Path:
    return job.folder.with_name(name) / ROLLOUTS if name in course.recipe.stage_names else Path(name)


def _budget(course: TrainingSetup, model: str) -> int:
    from transformers import AutoConfig

    return min(course.recipe.max_sequence, context_of(load(AutoConfig, model)))
