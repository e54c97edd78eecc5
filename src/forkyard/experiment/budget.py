"""A limit on cost, which several runs may share."""

from collections.abc import Mapping
from dataclasses import dataclass

from forkyard.core.episodes import Episode, Role
from forkyard.core.errors import BadInput
from forkyard.core.messages import Usage
from forkyard.models.costs import can_be_limited, may_be_left_out
from forkyard.rollout.manifest import Plan
from forkyard.rollout.store import Store


def refuse_unpriced(plan: Plan) -> None:
    """A limit cannot be kept with a model whose price is unknown."""
    if plan.max_cost is None:
        return
    for role, settings in plan.stored_models.items():
        if not can_be_limited(settings):
            raise no_price(settings.name, "--price" if role == "agent" else f"--{role}-price")


def no_price(model: str, option: str) -> BadInput:
    return BadInput(f"--max-cost needs a price for {model}, which has no listed one: give {option} (0,0 if it is free)")


@dataclass
class Budget:
    limit: float | None
    spent: float = 0
    whole: bool = True  # nothing was bought at an unknown price

    @property
    def empty(self) -> bool:
        return self.limit is not None and self.spent >= self.limit

    def cost(self, plan: Plan) -> float | None:
        """All that was spent on this plan's runs and beside them, if that is known."""
        free = all(may_be_left_out(model, role == "agent") for role, model in plan.stored_models.items())
        known = plan.priced or (free and self.spent > 0)
        return self.spent if known and self.whole else None

    def pay(self, plan: Plan, usage: Mapping[Role, Usage], earlier: Episode | None = None) -> None:
        """`earlier` is a try that was paid for, and whose tokens `usage` includes."""
        self.spent += (plan.cost(usage) or 0) - ((plan.cost(earlier.usage) or 0) if earlier else 0)
        if self.limit is not None and Usage() in usage.values():
            raise BadInput("--max-cost cannot be kept, because the endpoint does not report its tokens")

    def count(self, plan: Plan, store: Store) -> None:
        """What a run has cost so far."""
        for episodes in (store.episodes(), store.abandoned()):
            self.spent += sum(plan.cost(episode.usage) or 0 for episode in episodes)
