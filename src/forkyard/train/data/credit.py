"""Credit assignment: the replies of a failed episode that raised its chance of passing."""

import logging
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from forkyard import prompts
from forkyard.analysis.values import curves
from forkyard.core.episodes import Episode
from forkyard.core.errors import BadInput, ContextOverflow
from forkyard.core.protocols import Progress
from forkyard.experiment.budget import Budget
from forkyard.experiment.designer import Designer
from forkyard.models.registry import Models
from forkyard.rollout.export import as_record, branches_of
from forkyard.rollout.schedule import each
from forkyard.rollout.store import read_run
from forkyard.train.recipes.methods import Credit

log = logging.getLogger("forkyard")
Key = tuple[str, int]  # a task and an attempt
_OBSERVATION = 2000  # characters


def rising(values: Sequence[float], threshold: float) -> list[bool]:
    """For each reply, whether it lies in a rising segment. `values` has the chance before each, and after the last."""
    return [after - before >= threshold - 1e-9 for before, after in pairwise(values)]


def interpolated(marks: Mapping[int, float], replies: int) -> list[float]:
    """Straight lines between the marked values, level before the first. The last reply takes it to 0."""
    points = sorted(marks.items())
    values = [points[0][1]] * points[0][0]
    for (start, low), (end, high) in pairwise(points):
        values += [low + (high - low) * n / (end - start) for n in range(end - start)]
    return [*values, *[points[-1][1]] * (replies - len(values)), 0.0]


async def values_of(
    run: Path, failed: Sequence[Key], settings: Credit, folder: Path, progress: Progress
) -> dict[Key, list[float]]:
    """An episode that cannot be valued is missing. Rollouts stay in the run, and a teacher's answers in `folder`."""
    if settings.values == "forks":
        return await curves(run, failed, settings.rollouts, lambda n: progress(folder.name, n, len(failed), "values"))
    found: dict[Key, list[float]] = {}
    asked: list[Key] = []
    with read_run(run) as store:
        plan = store.manifest.plan
        model = settings.model or plan.model
        if model is None:
            raise BadInput(f"{run}: no model played this run, so give credit a `model`, or `values: forks`")
        async with Models(plan.retries) as models:
            teacher = Designer(model, models, folder / "estimates", Budget())

            async def one(key: Key) -> None:
                try:
                    found[key] = await _estimate(teacher, store.get(*key))
                except (ContextOverflow, ValueError) as error:
                    if len(asked) == len(found):  # the first to fail
                        log.warning("task %s, attempt %d, has no values, as may others: %s", *key, error)
                asked.append(key)
                progress(folder.name, len(asked), len(failed), "values")

            await each(failed, one, plan.concurrency)
    return found


async def _estimate(teacher: Designer, episode: Episode) -> list[float]:
    _, messages, own = branches_of(episode)[0]
    assert episode.verdict is not None
    record = as_record(messages, _OBSERVATION, numbered=own)
    asked = prompts.render("credit", record=record, last=str(sum(own) - 1), reason=episode.verdict.reason)
    marks = dict[int, float]()
    for reply, value in (await teacher.ask(asked, dict[str, object])).items():
        if not (reply.isdecimal() and int(reply) <= sum(own) and isinstance(value, int | float) and 0 <= value <= 1):
            raise ValueError(f"the teacher's {reply!r} is not a reply's number with a chance")
        if int(reply) < sum(own):
            marks[int(reply)] = float(value)
    if not marks:
        raise ValueError("the teacher gave no chance")
    return interpolated(marks, sum(own))
