"""Finding broken tasks, with no model."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from forkyard.agents.builtin import IdleAgent, SolutionAgent
from forkyard.core.abilities import FindsWeaknesses, TriesCheats, ability, problems_of
from forkyard.core.errors import AttemptError
from forkyard.core.protocols import World
from forkyard.core.tasks import Problem, Task, choose
from forkyard.rollout.config import RolloutConfig
from forkyard.rollout.runner import Runner
from forkyard.rollout.schedule import each

_IDLE = "an idle agent passes: nothing has to change or be said; add `says`, or a rubric that silence would fail"
_CHEAT_ADVICE = "Run the agent's code in a child process, compare what it prints, and always write the reward last"
_BATCH, _CONCURRENCY = 512, 8  # a world remembers the solutions of only so many tasks


async def check(world: World, split: str | None = None, ids: Sequence[str] = ()) -> list[Problem]:
    """Every problem, in the order of the tasks. A task that is wrong on paper is not played."""
    tasks = choose(world.tasks, split, ids, world.traits.default_split)
    chosen = {None, *(task.id for task in tasks)}
    problems = list(problems_of(world, tasks))
    broken = {problem.task for problem in problems}
    problems += [problem for problem in _leaks(world.tasks) if problem.task in chosen]

    async def look(task: Task, first: bool) -> None:
        if task.id in broken or not (first or task.solution):
            return
        unsolved = await _solved(world, task)
        messages = [unsolved] if unsolved else []
        if unsolved:
            broken.add(task.id)
        if first:
            messages += await _without_solving(world, task, is_broken=bool(unsolved))
            reviewing = ability(world, FindsWeaknesses)
            if reviewing and not unsolved:
                messages += await reviewing.weaknesses(task)
        problems.extend(Problem(task=task.id, message=message) for message in messages)

    for start in range(0, len(tasks), _BATCH):
        await each(tasks[start : start + _BATCH], partial(look, first=True), _CONCURRENCY)
        await asyncio.sleep(1)  # so that a tool that reads the real clock reads another second
        await each(tasks[start : start + _BATCH], partial(look, first=False), _CONCURRENCY)
    order = {task.id: number for number, task in enumerate(world.tasks)}
    return sorted(problems, key=lambda problem: order.get(problem.task or "", -1))


def _leaks(tasks: Sequence[Task]) -> Iterator[Problem]:
    alike: dict[str, dict[str, Task]] = defaultdict(dict)  # the first task of each split, by situation
    for task in tasks if len({task.split for task in tasks}) > 1 else ():  # a situation may take reading files
        firsts = alike[task.situation]
        twin = next((first for split, first in firsts.items() if split != task.split), None)
        if twin:
            message = f"appears in two splits: it is in {task.split}, and the same task is in {twin.split} as {twin.id}"
            yield Problem(task=task.id, message=message)
        firsts.setdefault(task.split, task)


async def _without_solving(world: World, task: Task, is_broken: bool) -> list[str]:
    """The ways to pass a task without doing it: doing nothing, and the cheats that its world knows."""
    idle = await Runner(world).rollout(task, 0, RolloutConfig(IdleAgent()))
    if idle.verdict and idle.verdict.passed:
        return [_IDLE]
    if is_broken:
        return []
    if idle.error:
        return [f"an idle attempt is in error: {idle.error.message}"]
    cheating = ability(world, TriesCheats)
    try:
        cheats = await cheating.cheats(task) if cheating else ()
    except AttemptError as error:
        return [f"the known cheats cannot be tried: {error}"]
    return [f"a cheat passes: {cheat}. {_CHEAT_ADVICE}" for cheat in cheats]


async def _solved(world: World, task: Task) -> str | None:
    try:
        solution = await task.reference()
    except AttemptError as error:
        return str(error)
    steps = world.traits.max_steps or len(solution or ()) + 1
    episode = await Runner(world).rollout(task, 0, RolloutConfig(SolutionAgent([task]), max_steps=steps))
    if episode.error:
        return episode.error.message
    if solution is None or episode.verdict is None or not episode.verdict.failed:
        return None
    reason = next((f" ({c.reason[-300:].strip()})" for c in episode.verdict.checks if c.reason and not c.passed), "")
    return f"the solution fails the task's own checks: {episode.verdict.reason}{reason}"
