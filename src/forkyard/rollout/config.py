"""Who plays a rollout, and under which limits."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from forkyard.core.episodes import Role
from forkyard.core.protocols import Agent, Model, Wrapper
from forkyard.layers.files import open_layers
from forkyard.rollout.manifest import MAX_SECONDS, Plan
from forkyard.worlds.registry import folders_of


@dataclass(frozen=True)
class RolloutConfig:
    agent: Agent
    models: Mapping[Role, Model] = field(default_factory=dict)
    layers: Sequence[Wrapper] = ()  # innermost first, around the simulated user
    max_steps: int = 50
    retries: int = 0
    seed: int = 0
    group: int = 1  # this many attempts in a row have the same agent of a mixture
    max_seconds: float = MAX_SECONDS


@asynccontextmanager
async def open_config(plan: Plan, agent: Agent, models: Mapping[Role, Model]) -> AsyncIterator[RolloutConfig]:
    async with open_layers(plan.layers, folders_of(plan.world)) as layers:
        yield RolloutConfig(
            agent, models, layers, plan.max_steps, plan.retries, plan.seed, plan.group, plan.max_seconds
        )
