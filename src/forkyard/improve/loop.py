"""`improve`: trying the improvers, the cheapest first, and keeping each change that passes the gate."""

from collections.abc import Sequence
from pathlib import Path

from forkyard.core.errors import BadInput
from forkyard.core.protocols import Progress, no_progress
from forkyard.core.records import Record, Versioned
from forkyard.experiment.change import Change
from forkyard.experiment.experiment import Experiment
from forkyard.experiment.opening import for_training, open_experiment
from forkyard.experiment.splits import FEWEST
from forkyard.files.records import write_record
from forkyard.improve.files import replace_layers
from forkyard.improve.improver import Improver, load_improvers
from forkyard.models.settings import ModelSettings
from forkyard.rollout.causes import failure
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
    stopped: str | None = None  # why the budget stopped it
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
            while improvers and not experiment.stopped:
                with experiment.building_on(kept):
                    step, change = await _try_cheapest(improvers, experiment)
                steps.append(step)
                kept = kept.then(change) if change else kept
        file, layers = experiment.folder / FILE, kept.applied_to(experiment.plan).layers if kept != Change() else ()
        replace_layers(file, layers)
        if layers and experiment.splits.test:
            with experiment.within_budget():
                tested = await experiment.test(kept)
        result = Improvement(
            file=str(file) if layers else None,
            steps=tuple(steps),
            stopped=experiment.stopped,
            cost=experiment.cost,
            complete=experiment.complete,
        )
        if tested:
            figures = tested.model_dump(include={"before", "after", "interval"})
            result = result.model_copy(update=figures | {"improved": tested.interval[0] > 0})
        write_record(experiment.folder / RESULT, result)
        return result


async def _try_cheapest(improvers: dict[str, Improver], experiment: Experiment) -> tuple[MethodResult, Change | None]:
    """Take one out of `improvers`, and give its accepted change that gains most."""
    baseline = await experiment.run_split("learning", experiment.baseline, experiment.splits.train)
    rollouts = {name: improver.estimate(experiment, baseline) for name, improver in improvers.items()}
    name = min(improvers, key=lambda name: (rollouts[name] is None, rollouts[name] or 0))
    improver, result, best = improvers.pop(name), MethodResult(method=name, kept=False), None
    if rollouts[name] is None:
        return result.model_copy(update={"reason": "it does not apply"}), None
    reason = "it proposed no change"
    try:
        with experiment.within_budget():
            async for change in improver.propose(experiment, baseline):
                if change.agent or change.model or change.added_tasks:
                    raise BadInput("improve writes a layer file, so a method's change may hold only layers")
                decision = await experiment.validate(change)
                gain = decision.gain.change if decision.gain else None
                if not decision.fault and (best is None or (gain or 0) > (result.gain or 0)):
                    result, best = MethodResult(method=name, kept=True, gain=gain), change
                elif best is None:
                    result, reason = MethodResult(method=name, kept=False, gain=gain), decision.rejected or reason
    except Exception as error:  # what the other methods have found still holds
        reason, experiment.complete = f"it failed: {failure(error).message}", False
    return result.model_copy(update={"reason": None if best else experiment.stopped or reason}), best
