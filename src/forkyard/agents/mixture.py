"""Several agents that share a run by weight."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from forkyard.core.abilities import needs_model
from forkyard.core.messages import Message
from forkyard.core.protocols import Agent, Env, Model
from forkyard.core.records import digest


@dataclass
class Mixture:
    agents: Mapping[str, Agent]
    weights: Mapping[str, int]
    resumable: bool = False

    @property
    def needs_model(self) -> bool:
        return any(needs_model(agent) for agent in self.agents.values())

    def pick(self, task: str, group: int) -> tuple[str, Agent]:
        """A task's groups take turns, so each task meets the agents in their proportions."""
        turns = sorted(((n + 0.5) / weight, name) for name, weight in self.weights.items() for n in range(weight))
        name = turns[(int(digest(task), 16) + group) % len(turns)][1]
        return name, self.agents[name]

    async def run(self, env: Env, model: Model, prefix: Sequence[Message]) -> None:
        await self.pick(env.briefing.task, 0)[1].run(env, model, prefix)
