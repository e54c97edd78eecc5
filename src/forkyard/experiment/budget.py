"""The limits on cost and on rollouts, which all the runs of an experiment and its designer share."""

from collections.abc import Mapping
from dataclasses import dataclass

from forkyard.core.episodes import Episode, Role
from forkyard.core.errors import BadInput, OverBudget
from forkyard.core.messages import Usage
from forkyard.models.costs import can_be_limited, may_be_left_out
from forkyard.models.settings import ModelSettings
from forkyard.rollout.manifest import Plan
from forkyard.rollout.store import Store


@dataclass
class Budget:
    max_cost: float | None = None
    max_rollouts: int | None = None
    spent: float = 0
    rollouts: int = 0  # started by this process
    probes: int = 0  # single replies, likewise
    all_priced: bool = True  # nothing was bought at an unknown price

    def check(self) -> None:
        """The one cost stop. Call it before anything that is paid for."""
        if self.max_cost is not None and self.spent >= self.max_cost:
            raise OverBudget("the cost limit was reached")
        if self.max_rollouts is not None and self.rollouts >= self.max_rollouts:
            raise OverBudget("the limit on rollouts was reached")

    def start_rollout(self) -> None:
        self.check()
        self.rollouts += 1

    def require_price(self, settings: ModelSettings, role: str) -> None:
        """A limit cannot be kept with a model whose price is unknown."""
        if self.max_cost is not None and not can_be_limited(settings.stored()):
            option = "--price" if role == "agent" else f"--{role}-price"
            raise BadInput(
                f"--max-cost needs a price for {settings.name}, which has no listed one: "
                f"give {option} (0,0 if it is free)"
            )

    def require_tokens(self, usage: Usage, role: str) -> None:
        if self.max_cost is not None and usage == Usage():
            raise BadInput(f"--max-cost cannot be kept, because the {role}'s endpoint does not report its tokens")

    def pay(self, plan: Plan, usage: Mapping[Role, Usage], earlier: Episode | None = None) -> None:
        """`earlier` is a try that was paid for, and whose tokens `usage` includes."""
        self.spent += plan.cost(usage) or 0
        if earlier:
            self.spent -= plan.cost(earlier.usage) or 0
        for role, tokens in usage.items():
            self.require_tokens(tokens, role)

    def count(self, plan: Plan, store: Store) -> None:
        """Add what a stored run has cost."""
        for episodes in (store.episodes(), store.abandoned()):
            self.spent += sum(plan.cost(episode.usage) or 0 for episode in episodes)

    def cost(self, plan: Plan) -> float | None:
        """All that was spent on this plan's runs and beside them, if that is known."""
        free = all(may_be_left_out(model, role == "agent") for role, model in plan.stored_models.items())
        known = plan.priced or (free and self.spent > 0)
        return self.spent if known and self.all_priced else None
