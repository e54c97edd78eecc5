"""`blame`: the reply that lost each failed episode, found by rolling the agent forward from forks of it.

It looks for the last point that keeps a quarter of the best chance of passing. The search starts at the step that
`explain` names and works back, or bisects if there is none. It then tries a few later points, since an agent can
recover, and samples on both sides of the step until the drop is beyond chance, by a test that allows for stopping
early. The explanation only says where to look: the rollouts decide.
"""

import json
from bisect import bisect_right
from collections.abc import Sequence
from pathlib import Path

from forkyard.analysis.collapse import CollapseSearch, Count
from forkyard.analysis.explain.explainer import Explainer, open_explainer
from forkyard.analysis.values import Rollouts, open_rollouts
from forkyard.core.episodes import Episode
from forkyard.core.errors import AttemptError, Diverged, OverBudget
from forkyard.core.messages import Message
from forkyard.core.protocols import Progress, no_progress
from forkyard.core.records import Record
from forkyard.core.tasks import Task, choose
from forkyard.core.text import shorten
from forkyard.experiment.opening import plan_of
from forkyard.models.prices import Price
from forkyard.rollout.causes import failure
from forkyard.rollout.runner import fork_points
from forkyard.rollout.schedule import each
from forkyard.rollout.store import read_run
from forkyard.scores.statistics import Interval, drop_interval


class StepValue(Record):
    """Rollouts from the state after this many replies."""

    replies: int
    passed: int
    failed: int


class Blamed(Record):
    task: str
    attempt: int
    step: int | None = None
    reply: str | None = None
    before: float | None = None  # the chance of passing, as is the next
    after: float | None = None
    interval: Interval | None = None  # of the drop
    reason: str | None = None  # why no step is named
    complete: bool = True  # False after an error or at a limit, when running again may name one
    values: tuple[StepValue, ...] = ()


class Blame(Record):
    run: str
    episodes: tuple[Blamed, ...]
    rollouts: int  # played now; those of earlier calls are stored
    cost: float | None
    complete: bool


async def blame(
    run: str | Path,
    *,
    tasks: Sequence[str] = (),
    limit: int | None = None,
    rollouts: int = 1,
    max_rollouts: int | None = None,
    max_cost: float | None = None,
    price: Price | None = None,
    base_url: str | None = None,
    progress: Progress = no_progress,
) -> Blame:
    """Every failed episode, or the first `limit`. What is measured stays in the run, so a second call goes on."""
    with read_run(Path(run)) as store:
        folder, manifest = store.folder, store.manifest
    plan = plan_of(manifest, max_cost, price, base_url)
    async with (
        open_rollouts(folder, plan, manifest) as forks,
        open_explainer(forks.experiment.world, forks.store) as explainer,
    ):
        store, budget, found = forks.store, forks.experiment.budget, dict[tuple[str, int], Blamed]()
        budget.max_rollouts = max_rollouts
        chosen = choose(forks.experiment.tasks, None, tasks)
        failed = [(task, n) for task in chosen for n, outcome in store.outcomes(task.id).items() if outcome == "fail"]
        jobs = failed[:limit]

        def show_progress() -> None:
            progress("episodes", len(found), len(jobs), f"{budget.rollouts} rollouts")

        async def one(job: tuple[Task, int]) -> None:
            task, attempt = job
            found[task.id, attempt] = await _blame(forks, explainer, task, store.get(task.id, attempt), rollouts)
            store.set_blamed(task.id, attempt, json.dumps(found[task.id, attempt].model_dump()))
            show_progress()

        forks.on_rollout = show_progress
        show_progress()
        await each(jobs, one, max(1, plan.concurrency // max(rollouts, 2)))
    episodes = tuple(found[task.id, attempt] for task, attempt in jobs)
    complete = all(episode.complete for episode in episodes)
    return Blame(
        run=str(folder), episodes=episodes, rollouts=budget.rollouts, cost=forks.experiment.cost, complete=complete
    )


async def _blame(forks: Rollouts, explainer: Explainer, task: Task, episode: Episode, rollouts: int) -> Blamed:
    made, stopped, complete = fork_points(episode, forks.config), None, True
    turns = [turn for turn, _ in made]
    hints = (
        {max(0, bisect_right(turns, step) - 1) for step in await _suspects(explainer, task, episode)} if made else ()
    )
    search = CollapseSearch(len(made), sorted(hints), rollouts)
    try:
        while made and (wanted := search.wanted(forks.counts(episode))):
            await forks.measure(task, episode, *wanted)
    except (AttemptError, OverBudget) as error:
        stopped = "the limit was reached" if isinstance(error, OverBudget) else failure(error).message
        complete = isinstance(error, Diverged)
    counts = forks.counts(episode)
    values = tuple(StepValue(replies=n, passed=c.passed, failed=c.failed) for n, c in sorted(counts.items()))
    result = Blamed(task=task.id, attempt=episode.attempt, values=values, complete=complete)
    point = None if stopped else search.last_alive(counts)
    if point is None:
        unforked = "no reply of the run's model is on record" if episode.steps else "the agent never acted"
        reason = stopped or ("the agent passes from none of its steps" if made else unforked)
        return result.model_copy(update={"reason": reason})
    if not search.confirmed(counts, point):
        return result.model_copy(update={"reason": f"the drop at step {made[point][0]} is within chance"})
    ended = episode.steps and episode.steps[-1].observation.over
    whole = ended or episode.ended_by == "max_steps" or episode.imported
    if point + 1 == len(made) and not whole:
        return result.model_copy(update={"reason": f"the episode broke off ({episode.ended_by}), and was not lost"})
    before, after = counts[point], counts.get(point + 1, Count())
    named = {"step": made[point][0], "reply": _gist(made[point][1]), "interval": drop_interval(before, after)}
    return result.model_copy(update=named | {"before": before.rate, "after": after.rate})


async def _suspects(explainer: Explainer, task: Task, episode: Episode) -> list[int]:
    """The steps that its repair edits or, with no repair, the one that wrote a wrong row."""
    explained = await explainer.explain(task, episode)
    return [step for step in (explained.step, *(edit.step for edit in explained.edits)) if step is not None]


def _gist(reply: Message) -> str:
    calls = [f"{call.name} {call.to_chat()['function']['arguments']}" for call in reply.tool_calls]
    return shorten("; ".join(calls) or reply.content)
