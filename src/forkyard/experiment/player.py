"""Playing a run's attempts for the process that writes it. As a program, it is the other half of spreading.py."""

import asyncio
import gc
import logging
import os
import pickle
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from forkyard.core.episodes import Episode
from forkyard.core.errors import ForkyardError
from forkyard.core.protocols import World
from forkyard.core.tasks import Task
from forkyard.experiment.opening import open_experiment, require_as_stored
from forkyard.processes.channel import LENGTH
from forkyard.rollout.config import RolloutConfig, open_config
from forkyard.rollout.manifest import Manifest, Plan
from forkyard.rollout.runner import Runner


class Player:
    def __init__(self, world: World, tasks: Sequence[Task], config: RolloutConfig) -> None:
        self._runner, self._config = Runner(world), config
        self._tasks = {task.id: task for task in tasks}

    async def play(self, task: str, attempt: int) -> Episode:
        return await self._runner.play_once(self._tasks[task], attempt, self._config, None)

    async def idle_passes(self, task: str) -> bool | None:
        return await self._runner.idle_passes(self._tasks[task])


@asynccontextmanager
async def open_player(plan: Plan, manifest: Manifest, folder: Path) -> AsyncIterator[Player]:
    """With a world and models of its own. Raises BadInput unless they are as the run has them."""
    unmetered = plan.model_copy(update={"max_cost": None})  # the caller keeps the budget, and the run
    async with open_experiment(unmetered, folder, one_run=True) as experiment:
        models = require_as_stored(experiment, manifest)
        async with open_config(experiment.plan, experiment.prepared.agent, models) as config:
            yield Player(experiment.world, experiment.tasks, config)


def send(writer: asyncio.StreamWriter, message: object) -> None:
    data = pickle.dumps(message)
    writer.write(LENGTH.pack(len(data)) + data)


async def receive(reader: asyncio.StreamReader) -> Any:
    return pickle.loads(await reader.readexactly(*LENGTH.unpack(await reader.readexactly(LENGTH.size))))


async def _serve(channel: socket.socket) -> None:
    """Until the caller closes the channel or dies."""
    reader, writer = await asyncio.open_connection(sock=channel)
    sent_tools = None

    async def answer(number: int, method: str, *arguments: object) -> None:
        nonlocal sent_tools
        value, tools = await getattr(player, method)(*arguments), None
        if isinstance(value, Episode):  # its tools can outweigh the rest, so they go only when they change
            tools = None if value.tools == sent_tools else value.tools
            value, sent_tools = value.model_copy(update={"tools": ()}), value.tools
        send(writer, (number, value, tools))

    plan, manifest = await receive(reader)
    async with open_player(plan, manifest, Path.cwd()) as player, asyncio.TaskGroup() as group:
        gc.freeze()
        send(writer, "ready")
        while True:
            group.create_task(answer(*await receive(reader)))


if __name__ == "__main__":
    gc.set_threshold(20_000)
    logging.disable()  # the caller plays too, and gives the same warnings
    given = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with suppress(ExceptionGroup, ForkyardError, EOFError, OSError):  # the caller then plays the attempts itself
        asyncio.run(_serve(given))
