"""`improve`: trying the improvers, the cheapest first, and keeping each change that passes the gate.

To save rollouts, most candidates are first tried on single replies at the steps that decided stored episodes, and then
on a third of the set-aside tasks. Only the best go on to the gate.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from forkyard.core.errors import OverBudget
from forkyard.core.protocols import Progress, no_progress
from forkyard.experiment.change import Change
from forkyard.experiment.experiment import Experiment
from forkyard.experiment.opening import for_training, open_experiment
from forkyard.files.records import write_record
from forkyard.improve import shipping
from forkyard.improve.evidence import Evidence, copy_training_episodes, gather_evidence
from forkyard.improve.files import replace_layers
from forkyard.improve.improver import Improver, load_improvers
from forkyard.improve.ledger import Ledger
from forkyard.improve.records import REQUEST, RESULT, Improvement, ImproveRequest, MethodResult
from forkyard.improve.requirements import detectable_gain, require_enough
from forkyard.improve.selection import Selection
from forkyard.models.settings import ModelSettings
from forkyard.rollout.causes import failure
from forkyard.rollout.manifest import Plan
from forkyard.rollout.store import FILE
from forkyard.scores.causes import Cause
from forkyard.scores.reliability import Report

_RESERVE = 2  # times the cost of the test split before, since a change may add tokens


async def improve(
    plan: Plan,
    out: str | Path,
    methods: Sequence[str] = (),
    designer: ModelSettings | None = None,
    progress: Progress = no_progress,
    *,
    start: str | Path | None = None,
    train: bool = False,
) -> Improvement:
    """It learns from the plan's tasks, by default the train split. The same `out` resumes.

    `start` is a run whose episodes stand in for the first ones. `train` allows methods that change the weights.
    """
    improvers = load_improvers(methods)
    async with open_experiment(for_training(plan), Path(out), progress) as experiment:
        await require_enough(experiment, plays_training=start is None)
        given = copy_training_episodes(experiment, Path(start)) if start else None
        if designer:
            await experiment.add_designer(designer)
        request = ImproveRequest(
            plan=experiment.prepared.manifest.plan,
            designer=designer and designer.stored(),
            methods=tuple(methods),
            start=str(Path(start).resolve()) if start else None,
            train=train,
        )
        if not any(experiment.folder.glob(f"test/*/{FILE}")):
            write_record(experiment.folder / REQUEST, request)
        ladder, tested = _Ladder(experiment, Ledger(experiment), given), None
        with experiment.within_budget():
            tested = experiment.reports[await experiment.run_split("test", experiment.baseline, experiment.splits.test)]
            write_record(experiment.folder / REQUEST, request)  # that run has not refused it, so it replaces the last
            with _reserving(experiment, _RESERVE * (tested.cost or 0)):
                await ladder.climb(improvers, may_train=train or bool(methods))
        result = ladder.shipped().model_copy(update=await _test(experiment, ladder.kept, tested))
        ending = {"stopped": experiment.stopped, "cost": experiment.cost, "complete": experiment.complete}
        result = result.model_copy(update=ending)
        write_record(experiment.folder / RESULT, result)
        return result


@contextmanager
def _reserving(experiment: Experiment, dollars: float) -> Iterator[None]:
    """So that what was kept can still be measured when the methods have used up the rest."""
    budget, limit = experiment.budget, experiment.budget.max_cost
    budget.max_cost = None if limit is None else limit - dollars
    try:
        yield
    finally:
        budget.max_cost = limit


async def _test(experiment: Experiment, kept: Change, baseline: Report | None) -> dict[str, object]:
    if baseline is None:
        return {}
    _, validation, test = experiment.splits
    detectable = detectable_gain(baseline, min(len(validation), len(test)))
    figures: dict[str, object] = {"tasks": len(test), "before": baseline.pass_at_1, "detectable": detectable}
    if kept == Change():
        return figures | {"after": baseline.pass_at_1, "interval": (0, 0)}
    with experiment.within_budget():
        gain = await experiment.test(kept)
        figures |= gain.model_dump(include={"before", "after", "interval", "bounds"})
        figures["improved"] = gain.interval[0] > 0
    return figures


@dataclass
class _Ladder:
    experiment: Experiment
    ledger: Ledger
    given: Path | None
    kept: Change = field(default_factory=Change)
    steps: list[MethodResult] = field(default_factory=list)
    causes: Sequence[Cause] | None = None
    _evidence: Evidence | None = None  # under what is kept
    _runs: tuple[Path, Path] | None = None  # of the set-aside tasks, at the start and under what is kept

    async def climb(self, improvers: dict[str, Improver], may_train: bool) -> None:
        skipped = {name: why for name, one in improvers.items() if (why := await self._unavailable(one, may_train))}
        left = {name: improver for name, improver in improvers.items() if name not in skipped}
        try:
            with self.experiment.building_on(self.kept):
                await self._gather()
            while left:
                with self.experiment.building_on(self.kept):
                    await self._try_cheapest(left, skipped)
        except OverBudget as stop:
            skipped |= dict.fromkeys(left, str(stop))
            raise
        finally:
            self.steps += [self._result(name, reason=why) for name, why in skipped.items()]

    async def _unavailable(self, improver: Improver, may_train: bool) -> str | None:
        if improver.needs_designer and not self.experiment.designer:
            return "it needs --designer-model"
        if improver.trains and not may_train:
            return "it changes the weights, which --train allows"
        return await improver.obstacle(self.experiment)

    async def _gather(self) -> Evidence:
        if self._evidence is None:
            experiment, run = self.experiment, self.given if self.kept == Change() else None
            run = run or await experiment.run_split("learning", experiment.baseline, experiment.splits.train)
            self._evidence = await gather_evidence(experiment, run)
            self.causes = self._evidence.causes if self.causes is None else self.causes
        return self._evidence

    async def _try_cheapest(self, left: dict[str, Improver], skipped: dict[str, str]) -> None:
        """One that does not apply stays in `left` while others remain, since a change may give it its cause."""
        experiment, evidence = self.experiment, await self._gather()
        estimates = {
            name: improver.estimate(experiment, evidence) if evidence.explained else "no training attempt fails"
            for name, improver in left.items()
        }
        order = [
            (left[name].trains, rollouts, name) for name, rollouts in estimates.items() if isinstance(rollouts, int)
        ]
        if not order:
            skipped |= {name: str(why) for name, why in estimates.items()}
            left.clear()
            return
        name = min(order)[2]
        selection = Selection(experiment, evidence)
        try:
            with self.ledger.charging(name):
                await selection.run(left.pop(name))
        except OverBudget as stop:
            selection.reason = str(stop)
            raise
        except Exception as error:  # what the other methods have found still holds
            selection.reason, experiment.complete = f"it failed: {failure(error).message}", False
        finally:
            self._record(name, selection)

    def _record(self, name: str, selection: Selection) -> None:
        gain, best = selection.gain, selection.best
        found = {"candidates": selection.candidates} | (
            {"gain": gain.change, "interval": gain.interval} if gain else {}
        )
        if best is None or selection.runs is None:
            self.steps.append(self._result(name, reason=selection.reason, **found))
            return
        before, after = [self.experiment.reports[run] for run in selection.runs]
        tokens, diffs = _tokens(after) - _tokens(before), shipping.diffs_of(best, selection.runs)
        self.steps.append(self._result(name, kept=True, tokens=tokens, diffs=diffs, **found))
        self.kept, self._evidence = self.kept.then(best), None
        self._runs = (self._runs or selection.runs)[0], selection.runs[1]

    def _result(self, name: str, **fields: object) -> MethodResult:
        spent = self.ledger.of(name)
        cost = None if self.experiment.cost is None else spent.cost
        counts = {"method": name, "cost": cost, "rollouts": spent.rollouts, "probes": spent.probes}
        return MethodResult.model_validate(counts | fields)

    def shipped(self) -> Improvement:
        folder, layers = self.experiment.folder, self.kept.applied_to(self.experiment.plan).layers
        replace_layers(folder / shipping.LAYERS, layers)
        return Improvement(
            file=str(folder / shipping.LAYERS),
            diff=shipping.write_diff(folder / shipping.DIFF, self._runs),
            guards=shipping.write_guards(folder / shipping.GUARDS, self.kept),
            model=self.kept.model.name if self.kept.model else None,
            causes=tuple(self.causes or ()),
            steps=tuple(self.steps),
        )


def _tokens(run: Report) -> float:
    usage = run.tokens.get("agent")
    return (usage.input + usage.output) / max(run.passed + run.failed, 1) if usage else 0
