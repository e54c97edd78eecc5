"""A stored plan as the words of a command that plays it again."""

import json
import shlex
from collections.abc import Iterator
from pathlib import Path

from forkyard.models.settings import ModelSettings
from forkyard.rollout.manifest import UNNAMED_AGENT, Manifest, Plan

_SAMPLING = ("temperature", "top_p", "top_k", "max_tokens", "thinking", "call_format", "extra_body", "vision")
_LIMITS = ("seed", "max_steps", "max_seconds", "max_cost", "concurrency")
_MOST_NAMED = 20
STUDIES_TEST = "A fix that is chosen from test tasks cannot be proved on them."
Advice = tuple[str, str]  # why, and the command


def playing(plan: Plan, why: str, *words: object) -> Advice:
    """An import may not know who played."""
    why += " Put your model's name for MODEL." * (plan.agent == UNNAMED_AGENT)
    return why, command(*words)


def resuming(plan: Plan, why: str, *words: object) -> Advice:
    """What was spent counts against the limit, so the same one may play nothing."""
    return playing(plan, why + " If the cost limit stopped it, raise that." * (plan.max_cost is not None), *words)


def command(*words: object) -> str:
    return shlex.join(["forkyard", *map(str, words)])


def world_of(plan: Plan) -> Iterator[str]:
    yield plan.world
    for key, value in plan.options.items():
        yield from ("-o", f"{key}={value}")


def players(plan: Plan, run: str | Path) -> Iterator[object]:
    """The world, those who play in it, and their limits. `run` is one that has the plan's layers."""
    yield from world_of(plan)
    if plan.agent != "tools":
        yield from ("--model", "MODEL") if plan.agent == UNNAMED_AGENT else ("--agent", plan.agent)
    for role, model in plan.models.items():
        yield from model_options(role, model)
    yield from ("--layer", run) * bool(plan.layers)
    usual = Plan(world=plan.world, model=plan.model)
    for name in _LIMITS:
        if getattr(plan, name) != getattr(usual, name):
            yield from (_flag(name), getattr(plan, name))


def model_options(role: str, model: ModelSettings) -> Iterator[object]:
    given = model.model_dump(include={"base_url", "key_env", *_SAMPLING * (role == "agent")}, exclude_defaults=True)
    price = {"price": model.price.as_option()} if model.price else {}
    for name, value in ({"model": model.name} | given | price).items():
        yield _flag(name if role == "agent" else f"{role}_{name}")
        yield json.dumps(value) if isinstance(value, dict) else value


def chosen_tasks(manifest: Manifest) -> Iterator[str]:
    if not manifest.imported:
        yield from planned_tasks(manifest.plan)
    elif len(manifest.tasks) <= _MOST_NAMED:
        yield from (word for task in manifest.tasks for word in ("--task", task.id))
    elif len(splits := {task.split for task in manifest.tasks}) == 1 and all(splits):
        yield from ("--split", *splits)


def planned_tasks(plan: Plan) -> Iterator[str]:
    if plan.split:
        yield from ("--split", plan.split)
    for task in plan.tasks:
        yield from ("--task", task)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
