"""What the attempts that a run still lacks would cost, found without calling a model."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Literal

from forkyard.agents.builtin import ScriptedAgent, SolutionAgent, ToolsAgent
from forkyard.core.episodes import Role
from forkyard.core.messages import Usage
from forkyard.core.protocols import Agent, World
from forkyard.core.records import Record
from forkyard.core.tasks import Task
from forkyard.experiment.rehearsal import LAVISH, THRIFTY, Habits, guess_usage
from forkyard.models.costs import has_no_bill, price_of
from forkyard.models.price_list import listed_cost
from forkyard.rollout.config import RolloutConfig
from forkyard.rollout.manifest import Plan
from forkyard.rollout.runner import Runner
from forkyard.rollout.store import FILE, read_run

Tokens = Mapping[Role, Usage]
_REHEARSED = 20  # tasks at most
_FEW_TASKS, _USUAL_SPREAD = 10, 0.6  # with fewer, costs are taken to vary by at least this share of their mean
_PLAY_SOME = "Play a few attempts, as with --max-cost 1, and then repeat this with the same --out."


class Estimate(Record):
    """Each pair is a low and a high guess for all the attempts that are left."""

    attempts: int
    basis: Literal["episodes", "solutions"] | None = None
    dollars: tuple[float, float] | None = None
    tokens: dict[Role, tuple[Usage, Usage]] = {}
    notes: tuple[str, ...] = ()  # what is assumed, or why there is no figure


async def estimate(plan: Plan, world: World, tasks: Sequence[Task], agent: Agent, out: Path) -> Estimate:
    left, played = _progress(plan, tasks, out)
    attempts = sum(left.values())
    if not attempts or all(has_no_bill(one) and not one.price for one in plan.stored_models.values()):
        return Estimate(attempts=attempts)
    if played:
        basis: Literal["episodes", "solutions"] = "episodes"
        low, high = _from_episodes(left, played)
        notes = [f"Assumes that the rest are like the {sum(map(len, played.values())):,} stored in {out}."]
    elif not isinstance(agent, ToolsAgent | ScriptedAgent):
        return Estimate(attempts=attempts, notes=(f"The prompts of {plan.agent} are its own. {_PLAY_SOME}",))
    elif not world.traits.quick_idle:
        return Estimate(attempts=attempts, notes=(f"A dry run starts none of this world's tasks. {_PLAY_SOME}",))
    else:
        basis = "solutions"
        low, high = await _from_solutions(plan, world, [task for task in tasks if left[task.id]], agent, attempts)
        notes = list(_assumptions(plan)) if low else ["No task that was tried would call a model."]
    least, most = plan.cost(low), plan.cost(high)
    return Estimate(
        attempts=attempts,
        basis=basis,
        dollars=None if least is None or most is None else (least, most),
        tokens={role: (low[role], high[role]) for role in low},
        notes=(*notes, *_about_prices(plan, low)),
    )


def _progress(plan: Plan, tasks: Sequence[Task], out: Path) -> tuple[dict[str, int], dict[str, list[Tokens]]]:
    """How many attempts each task lacks, and the tokens of those that it has."""
    left = {task.id: plan.k for task in tasks}
    played: dict[str, list[Tokens]] = {}
    if not (out / FILE).exists():
        return left, played
    models = plan.stored_models
    with read_run(out, unstarted=True) as store:
        for episode in store.episodes() if store.started else ():
            if episode.outcome == "error":
                continue
            left[episode.task] -= 1
            if episode.usage and Usage() not in episode.usage.values():
                tokens = {role: usage for role, usage in episode.usage.items() if role in models}
                played.setdefault(episode.task, []).append(tokens)
    return left, played


def _from_episodes(left: Mapping[str, int], played: Mapping[str, Sequence[Tokens]]) -> tuple[Tokens, Tokens]:
    """A task that has episodes goes on as it began, and any other is like the average task.

    The range is two standard errors of the sizes of episodes, with tasks as the units, since a task's are alike.
    """
    means = {task: _scaled(episodes, 1 / len(episodes)) for task, episodes in played.items()}
    average = _scaled(list(means.values()), 1 / len(means))
    rest = [_scaled([means.get(task, average)], attempts) for task, attempts in left.items() if attempts]
    sizes = [sum(one.input + one.output for one in tokens.values()) for task in played.values() for tokens in task]
    spread = stdev(sizes) / fmean(sizes) if len(sizes) > 1 and any(sizes) else 0
    if len(played) < _FEW_TASKS:
        spread = max(spread, _USUAL_SPREAD)
    factor = math.exp(2 * spread * math.sqrt(1 / len(played) + 1 / len(rest)))
    return _scaled(rest, 1 / factor), _scaled(rest, factor)


async def _from_solutions(
    plan: Plan, world: World, tasks: Sequence[Task], agent: Agent, attempts: int
) -> tuple[Tokens, Tokens]:
    sample = tasks[:: math.ceil(len(tasks) / _REHEARSED)]
    config = RolloutConfig(SolutionAgent(sample), max_steps=10_000)
    if not isinstance(agent, ToolsAgent):
        plan = plan.model_copy(update={"model": None})
    solved = [(task, await Runner(world).rollout(task, 0, config)) for task in sample]

    def total(habits: Habits) -> Tokens:
        requests = [
            {role: usage.model_copy(update={"dollars": listed_cost(plan.models[role], usage)})}
            for task, episode in solved
            if not episode.error  # such a task ends before a model is paid
            for role, usages in guess_usage(plan, task, episode, habits).items()
            for usage in usages
        ]
        return _scaled(requests, attempts / len(sample))

    return total(THRIFTY), total(LAVISH)


def _scaled(parts: Sequence[Tokens], factor: float) -> Tokens:
    """Their sum, times the factor."""
    sums: dict[Role, Usage] = {}
    for part in parts:
        for role, usage in part.items():
            sums[role] = sums.get(role, Usage()) + usage
    return {
        role: Usage(
            **{name: round(count * factor) for name, count in usage.model_dump(exclude={"dollars"}).items()},
            dollars=None if usage.dollars is None else usage.dollars * factor,
        )
        for role, usage in sums.items()
    }


def _assumptions(plan: Plan) -> Iterator[str]:
    talk = ["", ""]
    if "user" in plan.models:
        talk = [f", {habits.exchanges} exchanges with the user" for habits in (THRIFTY, LAVISH)]
    yield f"Low: only the solution's calls{talk[0]}, no thinking, and prompts read from the cache."
    yield (
        f"High: those calls {LAVISH.repeats} times and {LAVISH.look_ups} more{talk[1]}, "
        f"{LAVISH.thinking} tokens of thinking a reply unless it is off, and no cache."
    )
    yield "Longer thinking, loops, retries and what layers add cost more. Episodes in --out give a nearer figure."


def _about_prices(plan: Plan, tokens: Tokens) -> Iterator[str]:
    models = {role: settings for role, settings in plan.stored_models.items() if role in tokens}
    if any(not settings.price and price_of(settings) for settings in models.values()):
        yield "At list prices, where none is given."
    for role, settings in models.items():
        if not price_of(settings) and not has_no_bill(settings):
            option = "--price" if role == "agent" else f"--{role}-price"
            yield f"The {role}'s model {settings.name} has no listed price: give {option}."
