"""Playing attempts on a Ray cluster. Only the caller writes the run, so a lost worker can lose or double nothing."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from forkyard.agents.registry import load_agent
from forkyard.core.episodes import Episode, Failure
from forkyard.core.errors import BadInput, PermanentError
from forkyard.core.protocols import World
from forkyard.core.tasks import Task
from forkyard.models.registry import Models
from forkyard.rollout.causes import failure
from forkyard.rollout.config import RolloutConfig, open_config
from forkyard.rollout.manifest import Manifest, Plan
from forkyard.rollout.runner import Runner, Start
from forkyard.worlds.registry import open_world

log = logging.getLogger("forkyard")
_LOSSES = 4  # of workers under one attempt, after which it is in error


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
        closing = [asyncio.ensure_future(seat.actor.close.remote()) for seat in runner.seats]
        if closing:
            await asyncio.wait([asyncio.gather(*closing, return_exceptions=True)], timeout=10)
        if joined:
            ray.shutdown()


@dataclass(eq=False)
class _Seat:
    actor: Any
    node: str
    playing: int = 0


class RayRunner(Runner):
    """A worker for each CPU of the cluster, each with the world open. They mostly wait, so they reserve none."""

    def __init__(self, world: World, plan: Plan, manifest: Manifest) -> None:
        super().__init__(world)
        self.plan, self.manifest, self.seats = plan, manifest, list[_Seat]()
        self.wanted = max(1, min(plan.concurrency, int(sum(_cpus().values()))))

    async def play_once(self, task: Task, attempt: int, config: RolloutConfig, start: Start | None) -> Episode:
        """A worker has its own `config`, from the same plan."""
        for _loss in range(_LOSSES):
            if len(self.seats) < self.wanted and all(seat.playing for seat in self.seats):
                self.seats.append(self._hire())
            seat = min(self.seats, key=lambda seat: seat.playing)
            seat.playing += 1
            try:
                played: Episode | str = await seat.actor.play.remote(task.id, attempt)
                if isinstance(played, str):
                    raise BadInput(played)
                return played
            except (ray.exceptions.RayActorError, ray.exceptions.ActorUnschedulableError):
                if seat in self.seats:
                    log.warning("a Ray worker was lost, so its attempts are played again")
                    self.seats.remove(seat)
            finally:
                seat.playing -= 1
        return Episode(task=task.id, attempt=attempt, error=Failure(message=f"{_LOSSES} Ray workers were lost in turn"))

    def _hire(self) -> _Seat:
        names = {"FORKYARD_API_KEY", "FORKYARD_RUNTIME", *self.plan.options.get("env", "").replace(",", " ").split()}
        for model in self.plan.models.values():
            names |= {model.key_env or f"{model.provider.upper()}_API_KEY", f"{model.provider.upper()}_BASE_URL"}
        node = self._emptiest_node()
        options: dict[str, Any] = {
            "num_cpus": 0,
            "memory": 1 << 20,  # Ray places an actor that asks for nothing at random
            "scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False),
            "max_concurrency": self.plan.concurrency + 2,
        }
        actor: Any = ray.remote(**options)(_Player).remote()
        # Ray keeps an actor's own arguments and runtime_env in its tables, so keys go by a call.
        variables = {name: os.environ[name] for name in names if name in os.environ}
        actor.open.remote(self.plan, self.manifest, variables, os.getcwd())  # noqa: PTH109
        return _Seat(actor, node)

    def _emptiest_node(self) -> str:
        """The one with the most CPUs for each worker."""
        cpus = _cpus()
        return max(cpus, key=lambda node: cpus[node] / (1 + sum(seat.node == node for seat in self.seats)))


def _cpus() -> dict[str, float]:
    """Of each live node, as it registered. The cluster's totals can lag behind a node that has just joined."""
    return {node["NodeID"]: node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]}


class _Player:
    def __init__(self) -> None:
        self.stack, self.ready = AsyncExitStack(), asyncio.Event()
        self.fault: str | None = None

    async def open(self, plan: Plan, manifest: Manifest, variables: dict[str, str], folder: str) -> None:
        try:
            os.environ.update(variables)
            if os.path.isdir(folder):  # noqa: PTH112
                os.chdir(folder)
            self.world = await self.stack.enter_async_context(open_world(plan.world, plan.options))
            self.tasks = {task.id: task for task in self.world.tasks}
            agent, revision = load_agent(plan.agent, self.world.tasks)
            same = all(t.id in self.tasks and self.tasks[t.id].digest == t.digest for t in manifest.tasks)
            if not same or self.world.hashes != manifest.world or revision != manifest.revisions.get(plan.agent):
                raise PermanentError("its copy of the world or the agent differs")
            models = await self.stack.enter_async_context(Models(plan.retries))
            opened = {role: models.open(settings) for role, settings in plan.models.items()}
            self.config = await self.stack.enter_async_context(open_config(plan, agent, opened))
        except Exception as error:
            self.fault = f"the Ray worker on {os.uname().nodename} cannot play: {failure(error).message}"
        self.ready.set()

    async def play(self, task: str, attempt: int) -> Episode | str:
        await self.ready.wait()
        if self.fault:
            return self.fault
        return await Runner(self.world).play_once(self.tasks[task], attempt, self.config, None)

    async def close(self) -> None:
        await self.stack.aclose()
