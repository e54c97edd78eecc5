"""The contract for a way to make an agent better, and finding those that are installed."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from importlib.metadata import entry_points
from typing import ClassVar

from forkyard.core.errors import BadInput
from forkyard.core.records import suggest
from forkyard.experiment.change import Change
from forkyard.experiment.experiment import Experiment
from forkyard.improve.evidence import Evidence

GROUP = "forkyard.improvers"


class Improver(ABC):
    """It is made with no arguments."""

    needs_designer: ClassVar[bool] = False
    trains: ClassVar[bool] = False  # it changes the weights, so it is tried only when asked for, and last
    screened: ClassVar[bool] = True  # False if one reply cannot show its effect, so that it must screen its own

    async def obstacle(self, experiment: Experiment) -> str | None:
        """Why it cannot work with this agent or on this machine, whatever the causes. It is asked once."""
        return None

    @abstractmethod
    def estimate(self, experiment: Experiment, evidence: Evidence) -> int | str:
        """About how many rollouts it needs, by which improvers are put in order, or else why it does not apply."""

    @abstractmethod
    def propose(self, experiment: Experiment, evidence: Evidence) -> AsyncIterator[Change]:
        """Candidates, of which at most one is kept."""


def load_improvers(names: Sequence[str] = ()) -> dict[str, Improver]:
    """By default all that are installed."""
    known = entry_points(group=GROUP)
    for name in names:
        if name not in known.names:
            there = ", ".join(sorted(known.names))
            raise BadInput(f"no method is called {name!r}{suggest(name, known.names)}; there are {there}")
    return {name: known[name].load()() for name in names or sorted(known.names)}
