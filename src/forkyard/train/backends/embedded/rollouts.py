"""Playing groups of attempts until a step has enough with both a pass and a failure, as DAPO does."""

import asyncio
import math
import random
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from forkyard.agents.builtin import SolutionAgent
from forkyard.analysis.explain.explainer import Explainer
from forkyard.core.episodes import Episode
from forkyard.core.records import derive
from forkyard.core.tasks import Task
from forkyard.experiment.run import Run
from forkyard.rollout.runner import Runner
from forkyard.rollout.schedule import each
from forkyard.train.journal import Entry
from forkyard.train.recipes.methods import Grpo
from forkyard.train.rl.balance import play_group
from forkyard.train.rl.forks import play_forked
from forkyard.train.rl.groups import RolloutBatch

SUPPLIED = -1  # the attempt number of a solution that stands in a group


class _Draw(NamedTuple):
    group: list[Episode]
    whole: list[Episode]  # all that was played for it from the task's start
    forked: list[Episode]


async def play_batch(run: Run, stage: Grpo, log: Sequence[Entry], explainer: Explainer) -> RolloutBatch:
    """It follows from the weights, the seed and the log, so a resumed stage plays what the first would have."""
    batch = RolloutBatch(stage)
    drawn = sum(entry["groups_drawn"] for entry in log)
    earlier_errors = run.errors
    last = log[-1] if log else {"groups_drawn": 0, "groups_usable": 0}
    while len(batch.usable) < stage.groups and len(batch.groups) < stage.max_draws:
        missing = stage.groups - len(batch.usable)
        # One wide round decodes faster than several narrow ones, so draw as many as the recent share calls for.
        share = (last["groups_usable"] + len(batch.usable) + 1) / (last["groups_drawn"] + len(batch.groups) + 1)
        count = min(math.ceil(missing / share), stage.max_draws - len(batch.groups))
        for draw in await _play(run, range(drawn, drawn + count), stage, explainer):
            batch.groups.append(draw.group)
            batch.played += draw.whole
            batch.forked += draw.forked
        drawn += count
    batch.errors = run.errors - earlier_errors
    return batch


async def _play(run: Run, draws: range, stage: Grpo, explainer: Explainer) -> list[_Draw]:
    """Draws go through the tasks in a new order on each pass, and each pass has its own attempt numbers."""
    tasks = len(run.tasks)
    played = {}
    room = asyncio.Semaphore(run.plan.concurrency)  # for the attempts and the supplied solutions together
    passes = range(draws[0] // tasks, draws[-1] // tasks + 1)
    orders = {n: random.Random(derive(run.plan.seed, n)).sample(run.tasks, tasks) for n in passes}
    run.store.grow(passes.stop * stage.pool_size)

    async def one(draw: int) -> None:
        lap, place = divmod(draw, tasks)
        task = orders[lap][place]
        episodes: dict[int, Episode] = {}

        async def attempt(number: int) -> None:
            async with room:
                episodes[number] = await run.attempt(task, lap * stage.pool_size + number, afresh=True)

        async def more(numbers: range) -> list[Episode]:
            await each(numbers, attempt, len(numbers))
            return [episodes[number] for number in numbers]

        group, pool = await play_group(more, stage)
        forked = await play_forked(run, explainer, task, group, room) if stage.forks and _all_fail(group) else []
        if {episode.outcome for episode in forked} == {"pass", "fail"}:
            group = forked
        elif stage.supply and _all_fail(group):
            async with room:
                group = [*group[:-1], await _solved(run, task) or group[-1]]
        played[draw] = _Draw(group, pool, forked)

    await each(draws, one, len(draws))
    return [played[draw] for draw in draws]


def _all_fail(group: Sequence[Episode]) -> bool:
    return all(episode.outcome == "fail" for episode in group)


async def _solved(run: Run, task: Task) -> Episode | None:
    episode = await Runner(run.world).rollout(
        task, SUPPLIED, replace(run.config, agent=SolutionAgent([task]), max_steps=1000)
    )
    return episode if episode.outcome == "pass" else None
