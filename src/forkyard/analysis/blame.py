"""`blame`: the reply that lost each failed episode, found by rolling the agent forward from forks of it."""

import json
from collections.abc import Sequence
from pathlib import Path

from forkyard.analysis.collapse import CollapseSearch, Count
from forkyard.analysis.values import AtLimit, Rollouts, open_rollouts
from forkyard.core.episodes import Episode
from forkyard.core.errors import AttemptError
from forkyard.core.messages import Message
from forkyard.core.protocols import Progress
from forkyard.core.records import Record
from forkyard.core.tasks import Task, choose
from forkyard.core.text import shorten
from forkyard.models.prices import Price
from forkyard.rollout.causes import failure
from forkyard.rollout.replay import Diverged, replies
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
    rollouts: int = 8,
    max_rollouts: int | None = None,
    max_cost: float | None = None,
    price: Price | None = None,
    base_url: str | None = None,
    progress: Progress = lambda *_: None,
) -> Blame:
    """Every failed episode, or the first `limit`. What is measured stays in the run, so a second call goes on."""
    with read_run(Path(run)) as store:
        folder, manifest = store.folder, store.manifest
    given = {key: value for key, value in {"price": price, "base_url": base_url}.items() if value}
    own = manifest.plan.model and manifest.plan.model.model_copy(update=given)
    plan = manifest.plan.model_copy(update={"model": own, "max_cost": max_cost})
    async with open_rollouts(folder, plan, manifest) as forks:
        played = [task for task in forks.world.tasks if task.id in {entry.id for entry in manifest.tasks}]
        forks.most, store, found, chosen = max_rollouts, forks.store, {}, choose(played, None, tasks)
        jobs = [(t, n) for t in chosen for n, outcome in store.outcomes(t.id).items() if outcome == "fail"][:limit]

        async def one(job: tuple[Task, int]) -> None:
            key = job[0].id, job[1]
            found[key] = await _blame(forks, job[0], store.get(*key), rollouts)
            store.set_blamed(*key, json.dumps(found[key].model_dump()))
            forks.ended()

        forks.ended = lambda: progress("episodes", len(found), len(jobs), f"{forks.played} rollouts")
        forks.ended()
        await each(jobs, one, max(1, plan.concurrency // rollouts))
    episodes = tuple(found[task.id, attempt] for task, attempt in jobs)
    cost = forks.budget.cost(forks.plan)
    complete = all(episode.complete for episode in episodes)
    return Blame(run=str(folder), episodes=episodes, rollouts=forks.played, cost=cost, complete=complete)


async def _blame(forks: Rollouts, task: Task, episode: Episode, rollouts: int) -> Blamed:
    made, stopped, complete = replies(episode), None, True
    search = CollapseSearch(len(made), rollouts)
    try:
        while made and (wanted := search.wanted(forks.counts(episode))):
            await forks.measure(task, episode, *wanted)
    except (AttemptError, AtLimit) as error:
        stopped = "the limit was reached" if isinstance(error, AtLimit) else failure(error).message
        complete = isinstance(error, Diverged)
    counts = forks.counts(episode)
    values = tuple(StepValue(replies=n, passed=c.passed, failed=c.failed) for n, c in sorted(counts.items()))
    result = Blamed(task=task.id, attempt=episode.attempt, values=values, complete=complete)
    if stopped or (point := search.last_alive(counts)) is None:
        reason = stopped or ("the agent passes from none of its steps" if made else "the agent never acted")
        return result.model_copy(update={"reason": reason})
    if not search.confirmed(counts, point):
        return result.model_copy(update={"reason": f"the drop at step {made[point][0]} is within chance"})
    if point + 1 == len(made) and not episode.steps[-1].observation.over and episode.ended_by != "max_steps":
        return result.model_copy(update={"reason": f"the episode broke off ({episode.ended_by}), and was not lost"})
    before, after = counts[point], counts.get(point + 1, Count())
    named = {"step": made[point][0], "reply": _gist(made[point][1]), "interval": drop_interval(before, after)}
    return result.model_copy(update=named | {"before": before.rate, "after": after.rate})


def _gist(reply: Message) -> str:
    calls = [f"{call.name} {call.to_chat()['function']['arguments']}" for call in reply.tool_calls]
    return shorten("; ".join(calls) or reply.content)
