"""The contract for a way to make an agent better, and finding those that are installed."""

from collections.abc import AsyncIterator, Sequence
from importlib.metadata import entry_points
from pathlib import Path
from typing import Protocol

from forkyard.core.errors import BadInput
from forkyard.core.records import suggest
from forkyard.experiment.change import Change
from forkyard.experiment.experiment import Experiment

GROUP = "forkyard.improvers"


class Improver(Protocol):
    """A class that takes no arguments. `baseline` is the agent's run on the training tasks, as it is now."""

    def estimate(self, experiment: Experiment, baseline: Path) -> int | None:
        """About how many rollouts it needs, by which improvers are put in order. None if it does not apply."""

    def propose(self, experiment: Experiment, baseline: Path) -> AsyncIterator[Change]:
        """Each change is put to the gate, and the best that passes is kept."""


def load_improvers(names: Sequence[str] = ()) -> dict[str, Improver]:
    """By default all that are installed."""
    known = entry_points(group=GROUP)
    for name in names:
        if name not in known.names:
            there = ", ".join(sorted(known.names))
            raise BadInput(f"no method is called {name!r}{suggest(name, known.names)}; there are {there}")
    return {name: known[name].load()() for name in names or sorted(known.names)}
