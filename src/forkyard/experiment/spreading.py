"""Spreading a run over this machine's cores, once one event loop is what holds it back."""

import asyncio
import os
import socket
import sys
import time
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from itertools import count
from typing import Any

from forkyard.agents.harness.host import Harness
from forkyard.agents.mixture import Mixture
from forkyard.core.episodes import Episode
from forkyard.core.messages import ToolSpec
from forkyard.core.tasks import Task
from forkyard.experiment.player import receive, send
from forkyard.experiment.run import Run
from forkyard.rollout.config import RolloutConfig
from forkyard.rollout.runner import Runner, Start

_INTERVAL = 1.0  # seconds between looks at the load
_PATIENCE = 10  # seconds for a process to close its world
_BUSY = 0.5  # of a core, for the event loop alone
_WORTHWHILE = 4  # times the cost of starting a process, for the work that is left
_LEAST_ATTEMPTS = 4  # in play for each process


def may_spread(run: Run) -> bool:
    """The user's own agent or layer may count on its module's state, and a local model on its one set of weights."""
    agent = run.config.agent
    agents = list(agent.agents.values()) if isinstance(agent, Mixture) else [agent]
    return (
        run.world.traits.spreads
        and all(type(part).__module__.startswith("forkyard.") for part in (*agents, *run.config.layers))
        and not any(isinstance(one, Harness) for one in agents)
        and not any(model.by_tokens for model in run.plan.models.values())
    )


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@asynccontextmanager
async def open_spreading_runner(run: Run, opening_seconds: float) -> AsyncIterator["SpreadingRunner"]:
    runner = SpreadingRunner(run, start_seconds=1 + opening_seconds)
    try:
        yield runner
    finally:
        for process in runner.processes:
            process.cancel()
        await asyncio.gather(*runner.processes, return_exceptions=True)


class _Place:
    """Where attempts are played. This one is the run's own process."""

    playing = 0


class _PlayerProcess(_Place):
    def __init__(self) -> None:
        self.was_ready = False
        self._numbers = count()
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        self._tools: tuple[ToolSpec, ...] = ()

    async def ask(self, method: str, *arguments: object) -> Any:
        """Raises EOFError if the process ends first."""
        number = next(self._numbers)
        answer = self._waiting[number] = asyncio.get_running_loop().create_future()
        send(self._writer, (number, method, *arguments))
        return await answer

    async def run(self, greeting: object, places: list[_Place]) -> None:
        """It is one of `places` from when it is ready until it ends."""
        ours, theirs = socket.socketpair()
        reader, writer = await asyncio.open_connection(sock=ours)
        self._writer = writer
        command = sys.executable, "-P", "-m", "forkyard.experiment.player"
        with theirs:
            process = await asyncio.create_subprocess_exec(
                *command, stdin=theirs.fileno(), stdout=2, start_new_session=True
            )
        try:
            send(writer, greeting)
            self.was_ready = bool(await receive(reader))
            places.append(self)
            while True:
                self._deliver(*await receive(reader))
        finally:
            with suppress(ValueError):
                places.remove(self)
            for answer in self._waiting.values():
                if not answer.done():
                    answer.set_exception(EOFError())
            writer.transport.abort()
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), _PATIENCE if self.was_ready else 0)
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()

    def _deliver(self, number: int, value: object, tools: tuple[ToolSpec, ...] | None) -> None:
        self._tools = self._tools if tools is None else tools
        answer = self._waiting.pop(number)
        if not answer.done():
            answer.set_result(value.model_copy(update={"tools": self._tools}) if isinstance(value, Episode) else value)


class SpreadingRunner(Runner):
    """Only this process writes the run, and it plays what another does not finish, so nothing is lost or doubled."""

    def __init__(self, run: Run, start_seconds: float) -> None:
        super().__init__(run.world)
        self._run, self._start_seconds = run, start_seconds
        self._most = min(_cores(), run.plan.concurrency // _LEAST_ATTEMPTS)
        self._places = [_Place()]
        self._latest: OrderedDict[str, _Place] = OrderedDict()  # of the tasks in play
        self.processes: list[asyncio.Task[None]] = []
        self._load = time.monotonic(), time.thread_time(), 0

    async def play_once(self, task: Task, attempt: int, config: RolloutConfig, start: Start | None) -> Episode:
        """Another process has its own `config`, from the same plan."""
        self._grow_if_busy()
        place = self._place_for(task)
        place.playing += 1
        try:
            if isinstance(place, _PlayerProcess):
                with suppress(EOFError):
                    played: Episode = await place.ask("play", task.id, attempt)
                    return played
            return await super().play_once(task, attempt, config, start)
        finally:
            place.playing -= 1

    async def idle_passes(self, task: Task) -> bool | None:
        """Where the task's solution has been played already."""
        place = self._latest.get(task.id)
        if isinstance(place, _PlayerProcess) and place in self._places:
            with suppress(EOFError):
                passes: bool | None = await place.ask("idle_passes", task.id)
                return passes
        return await super().idle_passes(task)

    def _place_for(self, task: Task) -> _Place:
        """The emptiest. Each process must play a task's solution, so one that has is preferred."""
        if len(self._places) == 1:
            return self._places[0]
        place, latest = min(self._places, key=lambda place: place.playing), self._latest.pop(task.id, None)
        if latest and latest in self._places and latest.playing < place.playing + _LEAST_ATTEMPTS:
            place = latest
        self._latest[task.id] = place
        if len(self._latest) > 2 * self._run.plan.concurrency:
            self._latest.popitem(last=False)
        return place

    def _grow_if_busy(self) -> None:
        """The processes double at most once in the time that one takes to start. One that is lost is replaced."""
        run, (then, used, played) = self._run, self._load
        seconds = time.monotonic() - then
        if seconds < (self._start_seconds if self.processes else _INTERVAL):
            return
        self._load = time.monotonic(), time.thread_time(), run.played
        seconds_left = seconds * (run.planned - run.outcomes.total()) / max(1, run.played - played)
        running = 1 + sum(not process.done() for process in self.processes)
        busy = self._load[1] - used > _BUSY * seconds and run.played > played
        if busy and seconds_left > _WORTHWHILE * self._start_seconds and running < self._most:
            manifest = run.store.manifest
            greeting = run.plan.model_copy(update={"world": manifest.plan.world}), manifest
            for _ in range(min(running, self._most - running)):
                self.processes.append(asyncio.create_task(self._keep_process(greeting)))

    async def _keep_process(self, greeting: object) -> None:
        process = _PlayerProcess()
        with suppress(EOFError, OSError):
            await process.run(greeting, self._places)
        if not process.was_ready:  # as when the world's files have changed, and then no other would start either
            self._most = 1
