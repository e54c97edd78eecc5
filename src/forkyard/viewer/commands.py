"""A stored plan as the words of a command that plays it again."""

import json
import shlex
from collections.abc import Iterator

from forkyard.rollout.manifest import UNNAMED_AGENT, Manifest, Plan

_SAMPLING = ("temperature", "top_p", "top_k", "max_tokens", "thinking", "call_format", "extra_body", "vision")
Advice = tuple[str, str]  # why, and the command


def playing(plan: Plan, why: str, *words: object) -> Advice:
    """A run does not keep the names of its layer files, and an import may not know who played."""
    why += " Put your model's name for MODEL." * (plan.agent == UNNAMED_AGENT)
    why += " Put this run's layer file for LAYERS.yaml." * bool(plan.layers)
    return why, command(*words)


def command(*words: object) -> str:
    return shlex.join(["forkyard", *map(str, words)])


def world_of(plan: Plan) -> Iterator[str]:
    yield plan.world
    for key, value in plan.options.items():
        yield from ("-o", f"{key}={value}")


def players(plan: Plan) -> Iterator[object]:
    """The world and those who play in it."""
    yield from world_of(plan)
    if plan.agent != "tools":
        yield from ("--model", "MODEL") if plan.agent == UNNAMED_AGENT else ("--agent", plan.agent)
    for role, model in plan.models.items():
        given = model.model_dump(include={"base_url", "key_env", *_SAMPLING * (role == "agent")}, exclude_defaults=True)
        for name, value in ({"model": model.name} | given).items():
            yield _flag(name if role == "agent" else f"{role}_{name}")
            yield json.dumps(value) if isinstance(value, dict) else value
    yield from ("--layer", "LAYERS.yaml") * bool(plan.layers)
    for name, value in plan.model_dump(include={"seed", "max_steps", "max_seconds"}, exclude_defaults=True).items():
        yield from (_flag(name), value)


def chosen_tasks(manifest: Manifest) -> Iterator[str]:
    plan = manifest.plan
    splits = {task.split for task in manifest.tasks} if manifest.imported else {plan.split or ""}
    if len(splits) == 1 and all(splits):
        yield from ("--split", *splits)
    for task in () if manifest.imported else plan.tasks:
        yield from ("--task", task)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
