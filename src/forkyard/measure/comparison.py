"""Runs side by side, each paired with the first by task."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from forkyard.core.episodes import Role
from forkyard.core.errors import BadInput
from forkyard.core.records import Record
from forkyard.measure.reliability import Report, TaskResult, by_tag, read_report
from forkyard.measure.statistics import Interval, all_of_k, chance_of_drop, difference_interval
from forkyard.runs.manifest import Manifest


class Unlike(BadInput):
    def __init__(self, role: Role, players: str) -> None:
        self.cause = f"the {role} model differs, which moves scores by itself: {players}"
        super().__init__(f"{self.cause}. Run both with the same --{role}-model, or compare with --force")


class TaskChange(Record):
    id: str
    before: float
    after: float
    collapsed: bool  # its own drop is beyond chance, given how many tasks were looked at


class Shift(Record):
    tasks: int
    before: float
    after: float
    change: float
    interval: Interval
    always_before: int
    always_after: int


class Pairing(Shift):
    """One run against the baseline, on the tasks that both graded."""

    run: str
    regression: bool
    k: int  # the most attempts that every paired task has graded in both runs
    pass_at_k: tuple[float, float]  # before and after, as is the next
    pass_hat_k: tuple[float, float]
    by_tag: dict[str, Shift]
    by_agent: dict[str, tuple[float | None, float | None]]  # pass@1 before and after, for a mixture
    better: tuple[TaskChange, ...]
    worse: tuple[TaskChange, ...]
    same: tuple[str, ...]
    left_out: tuple[str, ...]  # in only one run, edited between them, or without a graded attempt


class Comparison(Record):
    runs: tuple[Report, ...]
    comparisons: tuple[Pairing, ...]
    regression: bool
    complete: bool  # every attempt has a verdict, and at least half of the baseline's tasks are paired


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
        complete=all(report.complete for report, _ in read)
        and all(2 * pairing.tasks >= len(baseline[0].tasks) for pairing in pairings),
    )


def shift_between(before: Path, after: Path) -> Shift:
    """For two runs that one command has played, whose users and judges need no check."""
    return Shift(**compare(before, after, force=True).comparisons[0].model_dump(include=set(Shift.model_fields)))


def _player(manifest: Manifest, role: Role) -> str | None:
    if (settings := manifest.plan.models.get(role)) is None:
        return None
    details = [
        f"{key} {value}" for key, value in settings.behaviour.items() if key != "name" and value not in (None, {})
    ]
    details += [f"weights {manifest.revisions[settings.name]}"] if settings.name in manifest.revisions else []
    return f"{settings.name} ({', '.join([*details, f'prompt {manifest.prompts.get(role)}'])})"


def _pair(baseline: tuple[Report, Manifest], other: tuple[Report, Manifest]) -> Pairing:
    unedited = {(t.id, t.digest) for t in baseline[1].tasks} & {(t.id, t.digest) for t in other[1].tasks}
    before, after = ({task.id: task for task in run.tasks if task.rate is not None} for run, _ in (baseline, other))
    ids = {id for id, _ in unedited if id in before and id in after}
    paired = [task for task in after.values() if task.id in ids]
    if not paired:
        raise BadInput(f"{baseline[0].run} and {other[0].run} have no graded task in common (by id and content)")

    def shift(tasks: Sequence[TaskResult]) -> Shift:
        differences = [(task.rate or 0) - (before[task.id].rate or 0) for task in tasks]
        return Shift(
            tasks=len(tasks),
            before=fmean(before[task.id].rate or 0 for task in tasks),
            after=fmean(task.rate or 0 for task in tasks),
            change=fmean(differences),
            interval=difference_interval(differences),
            always_before=sum(before[task.id].always for task in tasks),
            always_after=sum(task.always for task in tasks),
        )

    changes = []
    for new in paired:
        old = before[new.id]
        collapsed = chance_of_drop((old.passed, old.failed), (new.passed, new.failed)) < 0.025 / len(paired)
        changes.append(TaskChange(id=new.id, before=old.rate or 0, after=new.rate or 0, collapsed=collapsed))
    changes.sort(key=lambda change: -abs(change.after - change.before))
    whole, earlier = shift(paired), [before[id] for id in ids]
    k = min(task.passed + task.failed for task in (*earlier, *paired))
    return Pairing(
        run=other[0].run,
        **whole.model_dump(),
        regression=whole.interval[1] < 0 or whole.change == -1 or any(change.collapsed for change in changes),
        k=k,
        pass_at_k=(1 - _all_of(k, earlier, "failed"), 1 - _all_of(k, paired, "failed")),
        pass_hat_k=(_all_of(k, earlier, "passed"), _all_of(k, paired, "passed")),
        by_tag={tag: shift(tasks) for tag, tasks in by_tag(paired).items()},
        by_agent={
            name: (baseline[0].by_agent[name].pass_at_1, part.pass_at_1)
            for name, part in other[0].by_agent.items()
            if name in baseline[0].by_agent
        },
        better=tuple(change for change in changes if change.after > change.before),
        worse=tuple(change for change in changes if change.after < change.before),
        same=tuple(change.id for change in changes if change.after == change.before),
        left_out=tuple(dict.fromkeys(t.id for run, _ in (baseline, other) for t in run.tasks if t.id not in ids)),
    )


def _all_of(k: int, tasks: Sequence[TaskResult], outcome: str) -> float:
    return fmean(list(all_of_k(task.passed + task.failed, getattr(task, outcome)))[k - 1] for task in tasks)
