"""From a method's candidates to the one that is kept: the leak check, the screen, a short race, and the gate.

Each stage costs more than the one before, and only survivors go on. A candidate must beat the score that the same
probes get without it. An agent that does not use the run's model cannot be probed, so its candidates all go on.
"""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from forkyard.core.errors import BadInput
from forkyard.experiment.change import Change
from forkyard.experiment.experiment import Experiment
from forkyard.improve.evidence import Evidence
from forkyard.improve.improver import Improver
from forkyard.scores.comparison import PairedDifference

_RACED, _GATED = 3, 2  # candidates at most
_FEWEST_TO_RACE = 9  # set-aside tasks; of fewer, a third would show nothing
_TELLING = 4  # failed attempts, of which a candidate that mends none is dropped


@dataclass
class Selection:
    """It holds what was found so far, also when the budget stops it."""

    experiment: Experiment
    evidence: Evidence
    candidates: int = 0
    best: Change | None = None
    runs: tuple[Path, Path] | None = None  # of the set-aside tasks, without the best and with it
    gain: PairedDifference | None = None  # the best's, or else the last one's at the gate
    reason: str = "it proposed no change"

    async def run(self, improver: Improver) -> None:
        sound = self._sound(improver.propose(self.experiment, self.evidence))
        if not improver.screened:
            async for change in sound:
                await self._gate(change)
            return
        survivors = await self._screen([change async for change in sound])
        for change in (await self._race(survivors[:_RACED]))[:_GATED]:
            await self._gate(change)
            if self.best:
                break

    async def _sound(self, proposed: AsyncIterator[Change]) -> AsyncIterator[Change]:
        async for change in proposed:
            if change.agent or change.added_tasks:
                raise BadInput("improve writes a layer file, so a method's change may hold only layers and a model")
            self.candidates += 1
            leak = await self.experiment.leak_in(change)
            if leak:
                self.reason = leak
            else:
                yield change

    async def _screen(self, changes: Sequence[Change]) -> list[Change]:
        """The best first."""
        found = [(await self.evidence.screen(change), change) for change in changes]
        if found:
            broken = [screened.broken for screened, _ in found]
            self.reason = (
                broken[0] or "" if all(broken) else "no candidate did better at the steps that decided failures"
            )
        survivors = [(screened.gain or 0, change) for screened, change in found if screened.survives]
        return [change for _, change in sorted(survivors, key=lambda pair: -pair[0])]

    async def _race(self, changes: Sequence[Change]) -> list[Change]:
        """On a third of the set-aside tasks. The gate needs those episodes anyway."""
        tasks = self.experiment.splits.validation
        if len(tasks) < _FEWEST_TO_RACE:
            return list(changes)
        some, ahead = tasks[: len(tasks) // 3], []
        for change in changes:
            before, after = await self.experiment.trial(change, some)
            failures = len(some) * self.experiment.plan.k - before
            if after > before or (after == before and failures < _TELLING):
                ahead.append((after, change))
            self.reason = "no candidate gained on the first third of the set-aside tasks"
        return [change for _, change in sorted(ahead, key=lambda pair: -pair[0])]

    async def _gate(self, change: Change) -> None:
        runs = await self.experiment.validation_runs(change)
        decision = await self.experiment.accept(*runs)
        if decision.fault is None and decision.gain:
            if not (self.best and self.gain) or decision.gain.change > self.gain.change:
                self.best, self.runs, self.gain = change, runs, decision.gain
        elif self.best is None:
            self.gain, self.reason = decision.gain, decision.rejected or self.reason
