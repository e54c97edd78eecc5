"""A limit on cost, which several runs may share."""

from collections.abc import Mapping
from dataclasses import dataclass

from forkyard.core.episodes import Episode, Role
from forkyard.core.errors import BadInput
from forkyard.core.messages import Usage
from forkyard.runs.manifest import Plan
from forkyard.runs.store import Store


@dataclass
class Purse:
    limit: float | None
    spent: float = 0

    @property
    def empty(self) -> bool:
        return self.limit is not None and self.spent >= self.limit

    def pay(self, plan: Plan, usage: Mapping[Role, Usage], earlier: Episode | None = None) -> None:
        """`earlier` is a try that was paid for, and whose tokens `usage` includes."""
        self.spent += (plan.cost(usage) or 0) - ((plan.cost(earlier.usage) or 0) if earlier else 0)
        if self.limit is not None and Usage() in usage.values():
            raise BadInput("--max-cost cannot be kept, because the endpoint does not report its tokens")

    def count(self, plan: Plan, store: Store) -> None:
        """What a run has cost so far."""
        for episodes in (store.episodes(), store.abandoned()):
            self.spent += sum(plan.cost(episode.usage) or 0 for episode in episodes)
