"""What a fork of a game costs against the stock package's reset, and how many tasks the built-in experts win.

Needs the `alfworld` extra with its games in FORKYARD_ALFWORLD_DATA, or the `scienceworld` extra, or both. The
arguments, if any, choose among `alfworld`, `scienceworld`, `forks` and `experts`.

Three games are forked half-way along the expert's path, ScienceWorld's by replay. The experts play 30 random tasks.
"""

import asyncio
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from statistics import median
from typing import Any

from common import FORKYARD

from forkyard import open_world

GAMES, FORKS, SAMPLE = 3, {"alfworld": 20, "scienceworld": 3}, 30
times: dict[str, list[float]] = defaultdict(list)


@contextmanager
def timed(what: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    times[what].append(time.perf_counter() - started)


def stock_alfworld(task: Any) -> Any:
    import textworld
    from alfworld.agents.environment.alfred_tw_env import AlfredDemangler

    return textworld.start(task.game, textworld.EnvInfos(won=True, admissible_commands=True), [AlfredDemangler])


def stock_scienceworld(task: Any, started: list[Any] = []) -> Any:  # noqa: B006
    from scienceworld import ScienceWorldEnv

    started += [] if started else [ScienceWorldEnv()]
    started[0].load(task.tags[0], int(task.game.partition("/")[2]))
    return started[0]


async def forks(kind: str, name: str) -> None:
    """Half-way along the expert's path, of at most 20 steps."""
    times.clear()
    async with open_world(name) as world:
        for task in random.Random(0).sample(world.tasks, GAMES):
            path = [step.to_call() for step in await task.reference()][:20]
            path = path[: len(path) // 2]
            stock = stock_alfworld(task) if kind == "alfworld" else stock_scienceworld(task)
            with timed("stock reset"):
                stock.reset()
            async with world.open(task, 0) as game:
                for action in path:
                    with timed("stock step"):
                        stock.step(action.arguments["command"])
                    with timed("step"):
                        await game.step(action)
                for _ in range(FORKS[kind]):
                    with timed("fork"):
                        async with game.fork():
                            pass
                    with timed("fork and step"):
                        async with game.fork() as fork:
                            await fork.step(path[-1].model_copy(update={"arguments": {"command": "inventory"}}))
    ms = {what: 1000 * median(seconds) for what, seconds in times.items()}
    print(f"{kind}, median ms: {', '.join(f'{what} {value:.1f}' for what, value in ms.items())}")
    print(f"{kind}: fork / stock reset {ms['fork'] / ms['stock reset']:.4f}", end=", ")
    print(f"step / stock step {ms['step'] / ms['stock step']:.3f}", flush=True)


async def experts(kind: str, name: str) -> None:
    async with open_world(name) as world:
        sample = random.Random(0).sample(world.tasks, SAMPLE)
    with tempfile.TemporaryDirectory() as folder:
        command = [FORKYARD, "eval", name, "--agent", "solution", "--max-steps", "1000", "--concurrency", "2", "--json"]
        command += ["--out", f"{folder}/run", *(f"--task={task.id}" for task in sample)]
        report = json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)
    others = [task["id"] for task in report["tasks"] if not task["passed"]]
    print(f"{kind}: the expert won {report['passed']} of {len(sample)}, with {report['errors']} errors. Lost: {others}")


def chosen(*names: str) -> list[str]:
    return [name for name in names if name in sys.argv] or list(names)


for kind in chosen("alfworld", "scienceworld"):
    data = os.environ.get("FORKYARD_ALFWORLD_DATA") if kind == "alfworld" else ""
    if data is None or not find_spec(kind):
        print(f"skipped: {kind} needs its extra{' and FORKYARD_ALFWORLD_DATA' * (kind == 'alfworld')}")
        continue
    for part in chosen("forks", "experts"):
        asyncio.run({"forks": forks, "experts": experts}[part](kind, f"{kind}:{data}"))
