"""Playing attempts on a Ray cluster. Only the caller writes the run, so a lost worker can lose or double nothing."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from forkyard.core.episodes import Episode, Failure
from forkyard.core.errors import BadInput
from forkyard.core.protocols import World
from forkyard.core.tasks import Task
from forkyard.experiment.player import open_player
from forkyard.rollout.causes import failure
from forkyard.rollout.config import RolloutConfig
from forkyard.rollout.manifest import Manifest, Plan
from forkyard.rollout.runner import Runner, Start

log = logging.getLogger("forkyard")
_LOSSES = 4  # of workers under one attempt, after which it is in error
_AVOIDED_SECONDS = 30  # Ray goes on listing a dead node as alive until its health checks have failed


@asynccontextmanager
async def open_ray_runner(world: World, plan: Plan, manifest: Manifest) -> AsyncIterator["RayRunner"]:
    joined = not ray.is_initialized()
    try:
        if joined:
            ray.init(os.environ.get("RAY_ADDRESS") or "auto", logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise BadInput(f"no Ray cluster answers; set RAY_ADDRESS, or run `ray start --head`: {error}") from None
    runner = RayRunner(world, plan.model_copy(update={"world": manifest.plan.world}), manifest)
    try:
        yield runner
    finally:
        closing = [asyncio.ensure_future(worker.actor.close.remote()) for worker in runner.workers]
        if closing:
            await asyncio.wait([asyncio.gather(*closing, return_exceptions=True)], timeout=10)
        if joined:
            ray.shutdown()


@dataclass(eq=False)
class _Worker:
    actor: Any
    node: str
    playing: int = 0


class RayRunner(Runner):
    """A worker for each CPU of the cluster, each with the world open. They mostly wait, so they reserve none."""

    def __init__(self, world: World, plan: Plan, manifest: Manifest) -> None:
        super().__init__(world)
        self.plan, self.manifest = plan, manifest
        self.workers: list[_Worker] = []
        self.avoided_until: dict[str, float] = {}  # by node
        self.wanted = max(1, min(plan.concurrency, int(sum(_cpus().values()))))

    async def play_once(self, task: Task, attempt: int, config: RolloutConfig, start: Start | None) -> Episode:
        """A worker has its own `config`, from the same plan."""
        for _loss in range(_LOSSES):
            if len(self.workers) < self.wanted and all(worker.playing for worker in self.workers):
                self.workers.append(self._start_worker())
            worker = min(self.workers, key=lambda worker: worker.playing)
            worker.playing += 1
            try:
                played: Episode | str = await worker.actor.play.remote(task.id, attempt)
                if isinstance(played, str):
                    raise BadInput(played)
                return played
            except (ray.exceptions.RayActorError, ray.exceptions.ActorUnschedulableError):
                if worker in self.workers:
                    log.warning("a Ray worker was lost, so its attempts are played again")
                    self.workers.remove(worker)
                    self.avoided_until[worker.node] = time.monotonic() + _AVOIDED_SECONDS
            finally:
                worker.playing -= 1
        return Episode(task=task.id, attempt=attempt, error=Failure(message=f"{_LOSSES} Ray workers were lost in turn"))

    def _start_worker(self) -> _Worker:
        names = {"FORKYARD_API_KEY", "FORKYARD_RUNTIME", *self.plan.options.get("env", "").replace(",", " ").split()}
        for model in self.plan.models.values():
            names |= {*model.key_variables, model.address_variable}
        node = self._emptiest_node()
        options: dict[str, Any] = {
            "num_cpus": 0,
            "memory": 1 << 20,  # Ray places an actor that asks for nothing at random
            "scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False),
            "max_concurrency": self.plan.concurrency + 2,
        }
        actor: Any = ray.remote(**options)(_Actor).remote()
        # Ray keeps an actor's own arguments and runtime_env in its tables, so keys go by a call.
        variables = {name: os.environ[name] for name in names if name in os.environ}
        actor.open.remote(self.plan, self.manifest, variables, Path.cwd())
        return _Worker(actor, node)

    def _emptiest_node(self) -> str:
        """The one with the most CPUs for each worker. One that has just lost a worker is the last choice."""
        cpus = _cpus()

        def rank(node: str) -> tuple[bool, float]:
            usable = cpus[node] > 0 and self.avoided_until.get(node, 0) < time.monotonic()
            workers = sum(worker.node == node for worker in self.workers)
            return usable, cpus[node] / (1 + workers)

        return max(cpus, key=rank)


def _cpus() -> dict[str, float]:
    """Of each live node, as it registered. The cluster's totals can lag behind a node that has just joined."""
    return {node["NodeID"]: node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]}


class _Actor:
    """What runs in a worker. It reports a fault as text from `play`, since nobody waits for `open`."""

    def __init__(self) -> None:
        self.stack = AsyncExitStack()
        self.ready = asyncio.Event()
        self.fault: str | None = None

    async def open(self, plan: Plan, manifest: Manifest, variables: dict[str, str], folder: Path) -> None:
        try:
            os.environ.update(variables)
            if folder.is_dir():
                os.chdir(folder)
            self.player = await self.stack.enter_async_context(open_player(plan, manifest, folder))
        except Exception as error:
            self.fault = f"the Ray worker on {os.uname().nodename} cannot play: {failure(error).message}"
        self.ready.set()

    async def play(self, task: str, attempt: int) -> Episode | str:
        await self.ready.wait()
        if self.fault:
            return self.fault
        return await self.player.play(task, attempt)

    async def close(self) -> None:
        await self.stack.aclose()
