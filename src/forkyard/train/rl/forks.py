"""Groups that start just before a failure's decisive step, for tasks that the model does not pass from the start.

The failure that went right for longest is the one forked, and a failure at the first reply gives no fork. The
replies before the fork are context, and are not trained.
"""

import asyncio
from collections.abc import Sequence
from functools import partial

from forkyard.analysis.explain.explainer import Explainer
from forkyard.core.episodes import Episode
from forkyard.core.errors import AttemptError
from forkyard.core.tasks import Task
from forkyard.experiment.run import Run
from forkyard.rollout.replay import replies
from forkyard.rollout.runner import Start
from forkyard.rollout.schedule import each
from forkyard.train.data.samples import as_context


async def play_forked(
    run: Run, explainer: Explainer, task: Task, failures: Sequence[Episode], room: asyncio.Semaphore
) -> list[Episode]:
    """As many attempts as there are failures, from the one that went right for longest. Empty if none got anywhere.

    They are not stored, since a run's pass rates are those of whole attempts.
    """
    counts = [await _sound_replies(explainer, task, episode) for episode in failures]
    if not max(counts):
        return []
    origin = failures[counts.index(max(counts))]

    played: dict[int, Episode] = {}

    async def attempt(start: Start, number: int) -> None:
        assert start.recorder
        async with room:
            run.budget.start_rollout()
            episode = await run.runner.rollout(
                task,
                number,
                run.config,
                start,
                on_try=lambda one, earlier: run.budget.pay(run.plan, one.usage, earlier),
            )
        given = len(start.recorder.log.messages)  # the same in the whole group, so there is nothing to learn in them
        messages = (*map(as_context, episode.messages[:given]), *episode.messages[given:])
        played[number] = episode.model_copy(update={"messages": messages})

    try:
        async with run.runner.resume(task, origin, run.config, max(counts)) as start:
            await each(range(len(failures)), partial(attempt, start), len(failures))
    except AttemptError:  # the world did not answer as it had
        return []
    return [played[number] for number in sorted(played)]


async def _sound_replies(explainer: Explainer, task: Task, episode: Episode) -> int:
    """How many came before the first that its repair edits. At least the last reply is played again."""
    found = await explainer.explain(task, episode)
    if not found.edits or found.step is None:
        return 0
    return sum(turn < found.step for turn, _ in replies(episode)[:-1])
