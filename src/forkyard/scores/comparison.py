"""Runs side by side, each paired with the first by task."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Literal

from forkyard.core.episodes import Role
from forkyard.core.errors import BadInput
from forkyard.core.records import Record
from forkyard.rollout.manifest import Manifest
from forkyard.scores.regression import Attempts, Paired, Reason, reasons
from forkyard.scores.reliability import Report, by_tag, curves, read_report
from forkyard.scores.setups import SetupChange, setup_changes
from forkyard.scores.statistics import Interval, difference_interval
from forkyard.scores.totals import TaskResult


class Unlike(BadInput):
    def __init__(self, role: Role, players: str) -> None:
        self.cause = f"the {role} model differs, which moves scores by itself: {players}"
        super().__init__(f"{self.cause}. Run both with the same --{role}-model, or compare with --force")


class TaskChange(Record):
    id: str
    before: float
    after: float
    collapsed: bool  # it is one of the tasks that, taken together, fell by more than chance explains


class CauseShift(Record):
    """A cause's share of the graded attempts at the paired tasks, in each of two runs."""

    key: str
    title: str
    before: float
    after: float
    episodes: tuple[int, int] | None = None  # before and after, if every failure is explained


class PairedDifference(Record):
    tasks: int
    before: float
    after: float
    change: float  # over the graded attempts
    interval: Interval  # it holds however the attempts without a verdict turn out
    always_before: int
    always_after: int
    bounds: Interval | None = None  # of the change, where attempts lack a verdict
    passed: tuple[int, int] | None = None  # attempts before and after, as is the next; older records have neither
    graded: tuple[int, int] | None = None
    same_attempts: bool = True  # each task has as many in both runs, without which `always` cannot be compared


class Pairing(PairedDifference):
    """One run against the baseline, on the tasks that both graded."""

    run: str
    regression: bool
    reasons: tuple[Reason, ...] = ()  # why it is one
    complete: bool = True  # both runs are, and at least half of the baseline's tasks are paired
    unsafe: tuple[int, int] = (0, 0)  # attempts before and after
    k: int  # the most attempts that every paired task has graded in both runs
    pass_at_k: tuple[float, float]  # before and after, as is the next
    pass_hat_k: tuple[float, float]
    by_tag: dict[str, PairedDifference]
    by_agent: dict[str, tuple[float | None, float | None]]  # pass@1 before and after, for a mixture
    better: tuple[TaskChange, ...]
    worse: tuple[TaskChange, ...]
    same: tuple[str, ...]
    causes: tuple[CauseShift, ...] = ()  # the largest change first, if both runs are explained
    undecided: tuple[str, ...] = ()  # its attempts without a verdict could turn it either way
    left_out: tuple[str, ...]  # in only one run, edited between them, or without a graded attempt
    setup: tuple[SetupChange, ...] = ()  # what differs between the runs

    @property
    def verdict(self) -> Literal["regression", "better", "no clear change"] | None:
        """An incomplete pairing has none, unless it is a regression however the rest turns out."""
        if self.regression:
            return "regression"
        return None if not self.complete else "better" if self.interval[0] > 0 else "no clear change"

    @property
    def shift(self) -> PairedDifference:
        return PairedDifference(**self.model_dump(include=set(PairedDifference.model_fields)))

    @property
    def harm(self) -> str | None:
        """Why a change that is tried automatically must not be kept, whatever it gains."""
        if self.unsafe[1] > self.unsafe[0]:
            return "more attempts break `never` or `before` under it"
        if self.interval[1] < 0:
            return "it does harm"
        return f"it does harm: {self.reasons[0].message}" if self.reasons else None


class Comparison(Record):
    runs: tuple[Report, ...]
    comparisons: tuple[Pairing, ...]
    regression: bool
    complete: bool


def compare(*runs: str | Path, force: bool = False) -> Comparison:
    """`force` goes on although the simulated users or the judges differ, which moves scores by itself."""
    if len(runs) < 2:
        raise BadInput("compare needs at least two runs")
    baseline, *others = read = [read_report(Path(run), {}) for run in runs]
    roles: tuple[Role, ...] = () if force else ("user", "judge")
    for other, manifest in others:
        for role in roles:
            first, second = _player(baseline[1], role), _player(manifest, role)
            if first and second and first != second:
                raise Unlike(role, f"{first} in {baseline[0].run}, {second} in {other.run}")
    pairings = tuple(_pair(baseline, other) for other in others)
    return Comparison(
        runs=tuple(report for report, _ in read),
        comparisons=pairings,
        regression=any(pairing.regression for pairing in pairings),
        complete=all(pairing.complete for pairing in pairings),
    )


def pairing_of(before: Path, after: Path) -> Pairing:
    """For two runs that one command has played, whose users and judges need no check."""
    return compare(before, after, force=True).comparisons[0]


def _player(manifest: Manifest, role: Role) -> str | None:
    settings = manifest.plan.models.get(role)
    if settings is None:
        return None
    details = [
        f"{key} {value}" for key, value in settings.behaviour.items() if key != "name" and value not in (None, {})
    ]
    if settings.name in manifest.revisions:
        details.append(f"weights {manifest.revisions[settings.name]}")
    return f"{settings.name} ({', '.join([*details, f'prompt {manifest.prompts.get(role)}'])})"


def _pair(baseline: tuple[Report, Manifest], other: tuple[Report, Manifest]) -> Pairing:
    unedited = {(t.id, t.digest) for t in baseline[1].tasks} & {(t.id, t.digest) for t in other[1].tasks}
    same_ids, before = {id for id, _ in unedited}, {task.id: task for task in baseline[0].tasks}
    shared = [task for task in other[0].tasks if task.id in same_ids]
    paired = _graded(before, shared)
    if shared and not paired:
        ungraded = baseline if all(before[task.id].rate is None for task in shared) else other
        raise BadInput(
            f"{ungraded[0].run} has no verdict at the tasks that it shares with the other run: its attempts are in "
            "error or not played. Give its command again, with the same --out"
        )
    if not paired:
        raise BadInput(f"{baseline[0].run} and {other[0].run} have no task in common (by id and content)")
    found = reasons([_at_best(before[task.id], task) for task in shared])
    broken = {id for reason in found if reason.kind == "broken_tasks" for id in reason.tasks}
    changes = [
        TaskChange(id=task.id, before=before[task.id].rate or 0, after=task.rate or 0, collapsed=task.id in broken)
        for task in paired
    ]
    changes.sort(key=lambda change: -abs(change.after - change.before))
    bounds, earlier = {task.id: _bounds(before[task.id], task) for task in paired}, [before[t.id] for t in paired]
    (any_before, all_before), (any_after, all_after) = curves(earlier), curves(paired)
    k = min(len(any_before), len(any_after))
    return Pairing(
        run=other[0].run,
        **_shift(before, shared).model_dump(),
        regression=bool(found),
        reasons=found,
        complete=baseline[0].complete and other[0].complete and 2 * len(paired) >= len(before),
        unsafe=(sum(before[task.id].unsafe for task in shared), sum(task.unsafe for task in shared)),
        k=k,
        pass_at_k=(any_before[k - 1], any_after[k - 1]),
        pass_hat_k=(all_before[k - 1], all_after[k - 1]),
        by_tag={tag: _shift(before, tasks) for tag, tasks in by_tag(shared).items() if _graded(before, tasks)},
        by_agent={
            name: (baseline[0].by_agent[name].pass_at_1, part.pass_at_1)
            for name, part in other[0].by_agent.items()
            if name in baseline[0].by_agent
        },
        better=tuple(change for change in changes if bounds[change.id][0] > 0),
        worse=tuple(change for change in changes if bounds[change.id][1] < 0),
        same=tuple(id for id, (low, high) in bounds.items() if low == high == 0),
        causes=_cause_shifts(baseline[0], other[0], set(bounds)),
        undecided=tuple(id for id, (low, high) in bounds.items() if low <= 0 <= high and low < high),
        left_out=tuple(dict.fromkeys(t.id for run, _ in (baseline, other) for t in run.tasks if t.id not in bounds)),
        setup=setup_changes(baseline[1], other[1]),
    )


def _cause_shifts(before: Report, after: Report, paired: set[str]) -> tuple[CauseShift, ...]:
    if any(run.failed and not run.explained for run in (before, after)):
        return ()
    old, new = _cause_counts(before, paired), _cause_counts(after, paired)
    old_share, new_share = _share_of_one(before, paired), _share_of_one(after, paired)
    is_exact = all(run.explained == run.failed for run in (before, after))
    titles = {cause.key: cause.title for cause in (*before.causes, *after.causes)}
    shifts = [
        CauseShift(
            key=key,
            title=title,
            before=min(old[key] * old_share, 1),
            after=min(new[key] * new_share, 1),
            episodes=(old[key], new[key]) if is_exact else None,
        )
        for key, title in titles.items()
        if old[key] or new[key]
    ]
    return tuple(sorted(shifts, key=lambda shift: -abs(shift.after - shift.before)))


def _cause_counts(run: Report, tasks: set[str]) -> Counter[str]:
    return Counter({one.key: sum(n for id, n in one.by_task.items() if id in tasks) for one in run.causes})


def _share_of_one(run: Report, tasks: set[str]) -> float:
    """Of an explained failure. Where only a sample is explained, it stands for them all."""
    return run.failed / max(run.explained, 1) / sum(task.graded for task in run.tasks if task.id in tasks)


def _graded(before: Mapping[str, TaskResult], tasks: Sequence[TaskResult]) -> list[TaskResult]:
    return [task for task in tasks if task.rate is not None and before[task.id].rate is not None]


def _at_best(old: TaskResult, new: TaskResult) -> Paired:
    """With every attempt that lacks a verdict settled in favour of `new`."""
    earlier = Attempts(old.planned, old.failed + old.ungraded, old.unsafe + old.ungraded)
    return Paired(new.id, earlier, Attempts(new.planned, new.failed, new.unsafe))


def _bounds(old: TaskResult, new: TaskResult) -> Interval:
    return 0 - _at_best(new, old).change, _at_best(old, new).change


def _shift(before: Mapping[str, TaskResult], tasks: Sequence[TaskResult]) -> PairedDifference:
    paired = _graded(before, tasks)
    change = fmean((task.rate or 0) - (before[task.id].rate or 0) for task in paired)
    lows, highs = zip(*(_bounds(before[task.id], task) for task in tasks), strict=True)
    earlier = [before[task.id] for task in paired]
    return PairedDifference(
        tasks=len(paired),
        before=fmean(before[task.id].rate or 0 for task in paired),
        after=fmean(task.rate or 0 for task in paired),
        change=change,
        interval=(min(difference_interval(lows)[0], change), max(difference_interval(highs)[1], change)),
        always_before=sum(before[task.id].always for task in paired),
        always_after=sum(task.always for task in paired),
        bounds=None if lows == highs else (fmean(lows), fmean(highs)),
        passed=(sum(task.passed for task in earlier), sum(task.passed for task in paired)),
        graded=(sum(task.graded for task in earlier), sum(task.graded for task in paired)),
        same_attempts=all(before[task.id].planned == task.planned for task in paired),
    )
