"""`improve`: trying the improvers, the cheapest first, and keeping each change that passes the gate."""

from collections.abc import Sequence
from pathlib import Path

from forkyard.core.errors import BadInput
from forkyard.core.protocols import Progress, no_progress
from forkyard.core.records import Record, Versioned
from forkyard.experiment.change import Change
from forkyard.experiment.experiment import Experiment
from forkyard.experiment.gate import Decision
from forkyard.experiment.opening import for_training, open_experiment
from forkyard.experiment.splits import FEWEST
from forkyard.files.records import write_record
from forkyard.improve.improver import Improver, load_improvers
from forkyard.layers.files import write_layers
from forkyard.models.settings import ModelSettings
from forkyard.rollout.manifest import Plan
from forkyard.scores.statistics import Interval

FILE, RESULT = "change.yaml", "improvement.json"


class MethodResult(Record):
    method: str
    kept: bool
    gain: float | None = None  # in pass@1 on the set-aside tasks, over what was kept before it
    reason: str | None = None  # why nothing was kept


class Improvement(Versioned):
    file: str | None  # the layers, if any change was kept
    steps: tuple[MethodResult, ...]
    before: float | None = None  # pass@1 on the test split, as is the next
    after: float | None = None
    interval: Interval | None = None  # of the gain there
    improved: bool = False  # that interval is above zero
    cost: float | None = None
    complete: bool = True


async def improve(
    plan: Plan,
    out: str | Path,
    methods: Sequence[str] = (),
    designer: ModelSettings | None = None,
    progress: Progress = no_progress,
) -> Improvement:
    """It learns from the plan's tasks, by default the train split. The same `out` resumes."""
    improvers, steps, kept, tested = load_improvers(methods), list[MethodResult](), Change(), None
    async with open_experiment(for_training(plan), Path(out), progress) as experiment:
        if len(experiment.splits.train) < 2:
            raise BadInput(f"improve needs {FEWEST + 2} training tasks: {FEWEST} to set aside, and two to learn from")
        if designer:
            await experiment.add_designer(designer)
        with experiment.within_budget():
            baseline = await experiment.run_split("learning", experiment.baseline, experiment.splits.train)
            rollouts = {name: improver.estimate(experiment, baseline) for name, improver in improvers.items()}
            for name in sorted(improvers, key=lambda name: rollouts[name] or 0):
                if rollouts[name] is None:
                    steps.append(MethodResult(method=name, kept=False, reason="it does not apply"))
                    continue
                with experiment.building_on(kept):
                    change, decision = await _best_of(improvers[name], experiment)
                gain = decision.gain.change if decision.gain else None
                steps.append(MethodResult(method=name, kept=change is not None, gain=gain, reason=decision.rejected))
                kept = kept.then(change) if change else kept
            if kept != Change() and experiment.splits.test:
                tested = await experiment.test(kept)
        file = experiment.folder / FILE if kept != Change() else None
        if file:
            write_layers(file, kept.applied_to(experiment.plan).layers)
        result = Improvement(
            file=str(file) if file else None, steps=tuple(steps), cost=experiment.cost, complete=experiment.complete
        )
        if tested:
            figures = tested.model_dump(include={"before", "after", "interval"})
            result = result.model_copy(update=figures | {"improved": tested.interval[0] > 0})
        write_record(experiment.folder / RESULT, result)
        return result


async def _best_of(improver: Improver, experiment: Experiment) -> tuple[Change | None, Decision]:
    """The accepted change that gains most. With none, the decision on the last that was proposed."""
    baseline = await experiment.run_split("learning", experiment.baseline, experiment.splits.train)
    best, best_gain, decision = None, 0.0, Decision(fault="no_gain", rejected="it proposed no change")
    async for change in improver.propose(experiment, baseline):
        if change.agent or change.model or change.added_tasks:
            raise BadInput("improve writes a layer file, so an improver's change may hold only layers")
        found = await experiment.validate(change)
        if found.gain and not found.fault and found.gain.change > best_gain:
            best, best_gain, decision = change, found.gain.change, found
        elif best is None:
            decision = found
    return best, decision
