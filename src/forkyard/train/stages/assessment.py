"""What a finished stage did, and what it gained on the held-out tasks."""

import logging
from collections import Counter
from pathlib import Path

from forkyard.core.errors import BadInput
from forkyard.core.records import Record
from forkyard.files.reading import read_text
from forkyard.files.writing import write_text
from forkyard.models.registry import Models
from forkyard.scores.comparison import Pairing, compare
from forkyard.scores.reliability import report
from forkyard.train.data.scoring import open_scorer
from forkyard.train.journal import COUNTS, read_log
from forkyard.train.recipes.methods import Grpo, Supervised, Value
from forkyard.train.rl.divergence import Divergence, divergence
from forkyard.train.setup import StageJob, TrainingSetup
from forkyard.train.stages.jobs import START
from forkyard.train.value.rerank import Reranking, rerank

log = logging.getLogger("forkyard")
FILE = "result.json"


class StageResult(Record):
    name: str
    model: str
    steps: int
    stopped: str | None  # why it ended before its last step
    learnt: bool  # that was because it reached its `until`
    counts: dict[str, int]
    gain: Pairing | None  # over the model that the stage started from
    divergence: Divergence | None = None  # from its teacher
    reranking: Reranking | None = None  # by a value model, of the latest model's held-out attempts


async def assess(course: TrainingSetup, job: StageJob, stage: Supervised | Grpo, before: Path) -> StageResult:
    """`before` is the folder of the latest model until then. What takes a model to measure is measured once."""
    from forkyard.train.data.sft_data import read_counts

    entries, counts, folder = read_log(job.folder), Counter(read_counts(job.folder)), job.folder
    for entry in entries:
        counts.update({key: entry[key] for key in COUNTS if key in entry})
    played = bool(course.tasks.test) and not isinstance(stage, Value)
    for measured in [before, folder][before.name != START :] if played else ():
        held_out = report(measured / "eval")
        counts.update(held_out_replies_cut_short=held_out.truncated)
        counts.update(held_out_out_of_tokens=held_out.ended_by.get("context", 0))
    result = StageResult(
        name=folder.name,
        model=f"hf/{job.target}",
        steps=sum("step" in entry for entry in entries),
        stopped=entries[-1].get("stopped") if entries else None,
        learnt=bool(entries and entries[-1].get("learnt")),
        counts=counts,
        gain=gain(course, before, folder) if played else None,
    )
    old = StageResult.model_validate_json(read_text(folder / FILE)) if (folder / FILE).exists() else result
    found: dict[str, object] = {"divergence": old.divergence, "reranking": old.reranking}
    if course.tasks.test and not any(found.values()):
        found |= await _by_models(course, job, stage, before / "eval")
    result = result.model_copy(update=found)
    write_text(folder / FILE, result.model_dump_json(indent=1))
    return result


async def _by_models(course: TrainingSetup, job: StageJob, stage: Supervised | Grpo, before: Path) -> dict[str, object]:
    if isinstance(stage, Value):
        try:
            return {"reranking": await rerank(before, course.recipe.start_of(stage, f"hf/{job.target}"))}
        except BadInput as error:
            log.warning("the value model was not measured: %s", error)
    elif isinstance(stage, Grpo) and stage.teacher and course.recipe.backend == "embedded":  # verl's is gone by now
        async with Models(course.recipe.retries) as models:
            teacher = open_scorer(stage.teacher.model, models, course.recipe.model)
            return {"divergence": await divergence(before, job.folder / "eval", teacher)}
    return {}


def gain(course: TrainingSetup, before: Path, after: Path) -> Pairing | None:
    runs = [folder / "eval" for folder in (before, after)]
    if not course.tasks.test or any(report(run).pass_at_1 is None for run in runs):
        return None
    return compare(*runs).comparisons[0]
