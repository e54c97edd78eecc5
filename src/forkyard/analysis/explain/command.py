"""`explain`: every failed episode of a run, and the causes that they come to."""

import asyncio
import heapq
import logging
import math
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from forkyard.analysis.explain.explainer import open_explainer
from forkyard.analysis.explain.naming import name_causes
from forkyard.core.errors import BadInput, OverBudget
from forkyard.core.explanations import Explained
from forkyard.core.protocols import Progress, World, no_progress
from forkyard.core.records import Record, derive, suggest
from forkyard.experiment.budget import Budget
from forkyard.experiment.designer import Designer
from forkyard.experiment.opening import open_world_and_models
from forkyard.models.settings import ModelSettings
from forkyard.rollout.manifest import Manifest
from forkyard.rollout.schedule import each
from forkyard.rollout.store import FILE, Store, read_run
from forkyard.scores.causes import Cause, SuspectTask, read_causes
from forkyard.scores.keeping import write_and_summarise
from forkyard.worlds.registry import locate

log = logging.getLogger("forkyard")
_MOST_A_SECOND = 2000  # more than can be explained
_SIDE_BY_SIDE = 8


class Explanation(Record):
    run: str
    failed: int  # attempts in the run
    explained: int
    repaired: int
    episodes: tuple[Explained, ...]  # those of the tasks that were asked for
    causes: tuple[Cause, ...]  # of the whole run, the commonest first
    suspects: tuple[SuspectTask, ...]
    free_form: bool  # only dropping steps could be tried


async def explain(
    run: str | Path,
    *,
    tasks: Sequence[str] = (),
    world: str | None = None,
    designer: ModelSettings | None = None,
    max_cost: float | None = None,
    progress: Progress = no_progress,
) -> Explanation:
    """It asks no model but the designer, and that only for titles. What it finds stays in the run."""
    with read_run(Path(run)) as store:
        folder, manifest = store.folder, store.manifest
    known = [entry.id for entry in manifest.tasks]
    for id in set(tasks) - set(known):
        raise BadInput(f"the run has no task {id!r}{suggest(id, known)}")
    plan = manifest.plan.model_copy(update={"world": locate(world or manifest.plan.world)})
    async with open_world_and_models(plan) as (opened, models):
        _refuse_edited_tasks(opened, manifest, tasks or known)
        with _writable(folder) as kept, write_and_summarise(kept) as store:
            namer = designer and Designer(designer.beside(plan.model), models, kept / "designer", Budget(max_cost))
            await explain_failures(opened, store, tasks, progress=progress)
            if namer:
                with suppress(OverBudget):
                    await name_causes(namer, store)
            found = read_causes(store)
            order = {id: number for number, id in enumerate(known) if id in tasks or not tasks}
            episodes = [one for one in store.explained() if one.task in order]
    return Explanation(
        run=str(folder),
        episodes=tuple(sorted(episodes, key=lambda one: (order[one.task], one.attempt))),
        free_form=opened.traits.free_form,
        **{name: value for name, value in found if name != "untried"},
    )


def _refuse_edited_tasks(world: World, manifest: Manifest, ids: Sequence[str]) -> None:
    now = {task.id: task.digest for task in world.tasks if task.id in ids}
    edited = [entry.id for entry in manifest.tasks if now.get(entry.id, entry.digest) != entry.digest]
    if edited:
        raise BadInput(
            f"tasks have changed since they were graded: {', '.join(edited[:20])}. "
            "Run `forkyard regrade` first, or name other tasks with --task"
        )


@contextmanager
def _writable(folder: Path) -> Iterator[Path]:
    """The run's folder or, if that is read-only, a temporary copy of the run."""
    if os.access(folder, os.W_OK) and os.access(folder / FILE, os.W_OK):
        yield folder
        return
    log.warning("%s is read-only, so what is found will not be kept in it", folder)
    with TemporaryDirectory(prefix="forkyard-") as scratch:
        shutil.copyfile(folder / FILE, Path(scratch, FILE))
        yield Path(scratch)


async def explain_failures(
    world: World, store: Store, ids: Sequence[str] = (), seconds: float | None = None, progress: Progress = no_progress
) -> None:
    """With `seconds`, as many as fit in that time. They are taken in a shuffled order, and so are a fair sample."""
    tasks, wanted = {task.id: task for task in world.tasks}, ids or [entry.id for entry in store.manifest.tasks]
    every = ((id, n) for id in dict.fromkeys(wanted) for n, outcome in store.outcomes(id).items() if outcome == "fail")
    failed = (
        heapq.nsmallest(math.ceil(min(seconds, 1e6) * _MOST_A_SECOND), every, key=derive) if seconds else list(every)
    )
    gone = sorted({id for id, _ in failed} - tasks.keys())
    if gone:
        raise BadInput(f"the run has episodes of tasks that the world no longer has: {', '.join(gone[:20])}")
    done = count(1)
    async with open_explainer(world, store, quick=seconds is not None) as explainer:

        async def one(job: tuple[str, int]) -> None:
            try:
                await explainer.explain(tasks[job[0]], store.get(*job))
            except Exception as error:
                if seconds is None:
                    raise
                log.warning("attempt %s/%d could not be explained: %r", *job, error)  # `eval` still owes its report
            progress("explaining", next(done), len(failed), "")

        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await each(failed, one, _SIDE_BY_SIDE)
