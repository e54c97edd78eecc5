"""How far a student is from its teacher on the held-out tasks, before and after a stage."""

from collections import defaultdict
from pathlib import Path
from statistics import fmean

from forkyard.core.records import Record
from forkyard.rollout.store import read_run
from forkyard.scores.statistics import Interval, mean_interval
from forkyard.train.data.samples import samples_of
from forkyard.train.data.scoring import Scorer

_BATCH = 256  # episodes


class Divergence(Record):
    """The KL divergence from the teacher in nats a token, on the student's own samples, as a mean over tasks."""

    tasks: int
    before: float
    after: float
    interval: Interval | None  # of the change


async def divergence(before: Path, after: Path, teacher: Scorer) -> Divergence | None:
    old, new = await _by_task(before, teacher), await _by_task(after, teacher)
    paired = [task for task in old if task in new]
    if not paired:
        return None
    return Divergence(
        tasks=len(paired),
        before=fmean(old[task] for task in paired),
        after=fmean(new[task] for task in paired),
        interval=mean_interval([new[task] - old[task] for task in paired]),
    )


async def _by_task(run: Path, teacher: Scorer) -> dict[str, float]:
    with read_run(run) as store:
        found = [(e.task, sample) for e in store.episodes() if not e.error for sample in samples_of(e)]
    gaps = defaultdict[str, list[float]](list)
    for batch in (found[start : start + _BATCH] for start in range(0, len(found), _BATCH)):
        for (task, sample), theirs in zip(batch, await teacher([sample for _, sample in batch]), strict=True):
            gaps[task] += [own - other for own, other in zip(sample.logprobs, theirs, strict=True)]
    return {task: fmean(own) for task, own in gaps.items()}
