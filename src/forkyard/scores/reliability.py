"""A run's report: how often the agent succeeds, how steadily, why not, and at what cost."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from fractions import Fraction
from itertools import repeat
from operator import mul
from pathlib import Path
from statistics import fmean
from typing import TypeVar

from forkyard.core.episodes import Ending, Role
from forkyard.core.errors import BadInput
from forkyard.core.messages import Usage
from forkyard.core.records import Record
from forkyard.models.costs import cost_of, total_cost
from forkyard.models.prices import Price
from forkyard.rollout.manifest import Manifest, Plan
from forkyard.rollout.store import read_run
from forkyard.scores.causes import Cause, SuspectTask, read_causes
from forkyard.scores.imported import ImportSummary, import_summary
from forkyard.scores.statistics import Interval, all_of_k, rate_interval
from forkyard.scores.task_totals import Occurrences, TaskTotals
from forkyard.scores.totals import TOP, AttemptId, Retry, Tally, TaskResult
from forkyard.worlds.kinds import kind_traits

Key = TypeVar("Key")


class Group(Record):
    tasks: int
    pass_at_1: float | None
    interval: Interval | None
    bounds: Interval  # pass@1 if every attempt without a verdict failed, and if every one passed
    always: int

    @property
    def complete(self) -> bool:
        return self.bounds[0] == self.bounds[1]


class CommonDifference(Record):
    kind: str
    table: str
    columns: tuple[str, ...]
    attempts: int


class CheckRate(Record):
    """The pass rate of one kind of check, where a benchmark publishes that by itself."""

    passed: int
    attempts: int
    rate: float  # the mean over tasks
    interval: Interval


class Report(Record):
    run: str
    world: str
    agent: str
    models: dict[Role, str]
    k: int
    planned: int
    passed: int
    failed: int
    errors: int
    pending: int
    retried: int  # tries that erred and were played again
    retries: tuple[Retry, ...]  # each of those, and each try that was only graded again
    complete: bool
    pass_at_1: float | None
    interval: Interval | None
    bounds: Interval
    reward: float | None = None  # the mean over tasks, if some give their own
    pass_at_k: dict[int, float | None]
    pass_hat_k: dict[int, float | None]
    pass_hat_k_bounds: dict[int, Interval]
    always: int
    idle_passes: tuple[str, ...] | None  # None where it was not measured
    pass_power_k: dict[int, float] | None  # (c/n)^k, only for a kind of world whose benchmark publishes it
    figures: dict[str, CheckRate]
    notes: dict[str, str]
    evaluation_only: int  # tasks that must not be trained on
    by_tag: dict[str, Group]
    by_agent: dict[str, Group]  # of a mixture
    harness_calls: int
    extending_calls: int  # those of them that went on from the reply before
    left_out: dict[str, int]  # of a harness's requests, with the attempts in which it was
    explained: int  # failed attempts, by `eval` or `explain`
    causes: tuple[Cause, ...]  # of those
    suspects: tuple[SuspectTask, ...]
    differences: tuple[CommonDifference, ...]
    failed_checks: tuple[Tally, ...]
    error_causes: tuple[Tally, ...]
    crashes: tuple[Tally, ...]
    invalid_rate: float | None  # of the calls that reached the bare world, those in a run of rejected ones
    tool_crashes: int
    unsafe: int
    unchecked: int  # passes whose rubrics no judge saw
    diverged: tuple[AttemptId, ...]  # graded on a replay in which the world did not answer as it had
    imported: ImportSummary | None
    truncated: int
    ended_by: dict[Ending, int]
    refusals: dict[str, int]  # by the provider's name for each
    tokens: dict[Role, Usage]
    costs: dict[Role, float | None]  # None for a model that has no price, or did not report its tokens
    list_priced: tuple[Role, ...]  # those whose cost is at the listed price, as none was given
    cost: float | None  # without models on the user's own machines that have no price
    cost_per_always: float | None
    tasks: tuple[TaskResult, ...]


class _Bill:
    """Each role's cost, summed in parts, since only some episodes of a run may hold their own."""

    def __init__(self, plan: Plan, prices: Mapping[Role, Price], begun: datetime) -> None:
        given = {role: s.model_copy(update={"price": prices.get(role, s.price)}) for role, s in plan.models.items()}
        self.models = {
            role: settings.model_copy(update={"price": settings.beside(given.get("agent")).price})
            for role, settings in given.items()
        }
        self.begun = begun
        self.costs: dict[Role, float | None] = {}
        self.tokens: dict[Role, Usage] = {}

    def add(self, totals: TaskTotals) -> None:
        for role, usage in ((role, usage) for role, parts in totals.usage.items() for usage in parts.values()):
            self.tokens[role] = self.tokens.get(role, Usage()) + usage
            so_far = self.costs.get(role, 0)
            cost = cost_of(self.models[role], usage, self.begun) if role in self.models else None
            self.costs[role] = None if so_far is None or cost is None else so_far + cost


def report(run: str | Path, prices: Mapping[Role, Price] | None = None) -> Report:
    """Read a run, finished or not. `prices` replace those that it was started with."""
    return read_report(Path(run), prices or {})[0]


def read_report(run: Path, prices: Mapping[Role, Price]) -> tuple[Report, Manifest]:
    abandoned, retried = TaskTotals(), 0
    with read_run(run) as store:
        manifest, baselines = store.manifest, store.baselines()
        bill = _Bill(manifest.plan, prices, datetime.fromtimestamp(store.begun, UTC))
        seen = dict(TaskTotals.read(store, [task.id for task in manifest.tasks]))
        for episode in store.abandoned():
            abandoned.pay(episode)
            retried += 1
        retries = tuple(map(Retry.of, store.retried()))
        causes = read_causes(store, {id: totals.outcomes for id, totals in seen.items()})
    for totals in (*seen.values(), abandoned):
        bill.add(totals)
    counts = _summed(totals.counts for totals in seen.values())
    plan, k = manifest.plan, manifest.plan.k
    if "agent" in prices and not plan.model:
        raise BadInput(f"{run} was played with no --model, so the agent has no tokens to put a price on")
    cost = total_cost(bill.models, bill.costs)
    tasks = [
        seen[task.id].result(task.id, task.tags, manifest.planned(seen[task.id].outcomes.total()))
        for task in manifest.tasks
    ]
    whole, planned = group(tasks), sum(task.planned for task in tasks)
    passed, failed, errors = (sum(getattr(task, key) for task in tasks) for key in ("passed", "failed", "errors"))
    rewards = [seen[task.id].reward / (task.passed + task.failed) for task in tasks if task.passed + task.failed]
    any_of, all_of = curves(tasks)
    lows, highs = _curve_bounds(tasks) if any(task.ungraded for task in tasks) else (all_of, all_of)
    result = Report(
        run=str(run),
        world=plan.world,
        agent=plan.agent,
        models={role: settings.name for role, settings in plan.models.items()},
        k=k,
        planned=planned,
        passed=passed,
        failed=failed,
        errors=errors,
        pending=planned - passed - failed - errors,
        retried=retried,
        retries=retries,
        complete=passed + failed == planned,
        pass_at_1=whole.pass_at_1,
        interval=whole.interval,
        bounds=whole.bounds,
        reward=fmean(rewards) if counts["own_rewards"] and rewards else None,
        pass_at_k=_up_to(k, any_of),
        pass_hat_k=_up_to(k, all_of),
        pass_hat_k_bounds=dict(enumerate(zip(lows, highs, strict=True), 1)),
        always=whole.always,
        idle_passes=tuple(task.id for task in tasks if baselines.get(task.id)) if baselines else None,
        pass_power_k=_power(tasks, k) if kind_traits(plan.world).power_label else None,
        figures=_figures(seen.values()),
        notes=manifest.notes,
        evaluation_only=sum(entry.evaluation_only for entry in manifest.tasks),
        by_tag={tag: group(tagged) for tag, tagged in by_tag(tasks).items()},
        by_agent=_by_agent(seen),
        harness_calls=counts["harness_calls"],
        extending_calls=counts["extending_calls"],
        left_out=dict(_summed(totals.left_out for totals in seen.values()).most_common()),
        explained=causes.explained,
        causes=causes.causes,
        suspects=causes.suspects,
        differences=_differences(seen.values()),
        failed_checks=_top({id: totals.checks for id, totals in seen.items()}),
        error_causes=_top({id: totals.errors for id, totals in seen.items()}),
        crashes=_top({id: totals.crashes for id, totals in seen.items()}),
        invalid_rate=counts["in_streaks"] / counts["calls"] if counts["calls"] else None,
        tool_crashes=counts["tool_crashes"],
        unsafe=counts["unsafe"],
        unchecked=counts["unchecked"],
        diverged=tuple(AttemptId(task=id, attempt=n) for id, totals in seen.items() for n in totals.diverged),
        imported=import_summary([one.imported for one in seen.values() if one.imported]) if manifest.imported else None,
        truncated=counts["truncated"],
        ended_by=dict(_summed(totals.endings for totals in seen.values()).most_common()),
        refusals=dict(_summed(totals.refusals for totals in seen.values()).most_common()),
        tokens=bill.tokens,
        costs=bill.costs,
        list_priced=tuple(role for role, own in bill.costs.items() if own is not None and not bill.models[role].price),
        cost=cost,
        cost_per_always=cost / whole.always if cost is not None and whole.always else None,
        tasks=tuple(tasks),
    )
    return result, manifest


def _summed(counters: Iterable[Mapping[Key, int]]) -> Counter[Key]:
    total = Counter[Key]()
    for counter in counters:
        for key, count in counter.items():
            total[key] += count
    return total


def _top(tasks: Mapping[str, Occurrences]) -> tuple[Tally, ...]:
    counts = _summed({what: attempts for what, (attempts, _) in found.items()} for found in tasks.values())
    firsts = {what: next(id for id, found in tasks.items() if what in found) for what, _ in counts.most_common(TOP)}
    return tuple(
        Tally(what=what, attempts=counts[what], task=id, detail=tasks[id][what][1]) for what, id in firsts.items()
    )


def _differences(tasks: Iterable[TaskTotals]) -> tuple[CommonDifference, ...]:
    counts = _summed({kind: attempts for attempts, kind in task.differences.values()} for task in tasks)
    return tuple(
        CommonDifference(kind=kind, table=table, columns=columns, attempts=attempts)
        for (kind, table, columns), attempts in counts.most_common(TOP)
    )


def _by_agent(tasks: Mapping[str, TaskTotals]) -> dict[str, Group]:
    results = defaultdict(list)
    for id, totals in tasks.items():
        for name, outcomes in totals.agents.items():
            results[name].append(TaskResult.of(id, outcomes, outcomes.total()))
    return {name: group(results[name]) for name in sorted(results)}


def _figures(tasks: Iterable[TaskTotals]) -> dict[str, CheckRate]:
    by_name = defaultdict(list)
    for task in tasks:
        for name, counts in task.figures.items():
            by_name[name].append(counts)
    return {name: _figure(counts) for name, counts in by_name.items()}


def _figure(tasks: Sequence[tuple[int, int]]) -> CheckRate:
    rates = [passed / made for passed, made in tasks]
    passed, attempts = map(sum, zip(*tasks, strict=True))
    return CheckRate(passed=passed, attempts=attempts, rate=fmean(rates), interval=rate_interval(rates, attempts))


def group(tasks: Sequence[TaskResult]) -> Group:
    rates = [rate for task in tasks if (rate := task.rate) is not None]
    planned = [(task, attempts) for task in tasks if (attempts := task.planned)]
    return Group(
        tasks=len(tasks),
        pass_at_1=fmean(rates) if rates else None,
        interval=rate_interval(rates, sum(task.passed + task.failed for task in tasks)) if rates else None,
        bounds=(
            _share([(task.passed, attempts) for task, attempts in planned]),
            _share([(attempts - task.failed, attempts) for task, attempts in planned]),
        ),
        always=sum(task.always for task in tasks),
    )


def _share(tasks: Sequence[tuple[int, int]]) -> float:
    """The exact mean of each task's hits over its attempts."""
    return float(sum(Fraction(*task) * alike for task, alike in Counter(tasks).items()) / max(len(tasks), 1))


def by_tag(tasks: Sequence[TaskResult]) -> dict[str, list[TaskResult]]:
    tagged = defaultdict(list)
    for task in tasks:
        for tag in set(task.tags):
            tagged[tag].append(task)
    return dict(sorted(tagged.items()))


def curves(tasks: Sequence[TaskResult]) -> tuple[list[float], list[float]]:
    """pass@k and pass^k from k = 1, over the tasks with a graded attempt, for as far as all of those have k."""
    graded = [(task.passed + task.failed, task) for task in tasks if task.rate is not None]
    none = _mean_curve((attempts, task.failed) for attempts, task in graded)
    return [1 - chance for chance in none], _mean_curve((attempts, task.passed) for attempts, task in graded)


def _up_to(k: int, curve: Sequence[float]) -> dict[int, float | None]:
    return dict(enumerate([*curve, *[None] * (k - len(curve))][:k], 1))


def _curve_bounds(tasks: Sequence[TaskResult]) -> tuple[list[float], list[float]]:
    low = _mean_curve((task.planned, task.passed) for task in tasks)
    return low, _mean_curve((task.planned, task.planned - task.failed) for task in tasks)


def _mean_curve(tasks: Iterable[tuple[int, int]]) -> list[float]:
    """Each task is its attempts and its hits."""
    alike = Counter(tasks)
    weighted, total = (map(mul, all_of_k(*task), repeat(count)) for task, count in alike.items()), alike.total()
    return [math.fsum(at_k) / total for at_k in zip(*weighted, strict=False)]


def _power(tasks: Sequence[TaskResult], most: int) -> dict[int, float]:
    """(c/n)^k, as some benchmarks compute pass^k: biased upwards, and with errors counted as failures."""
    rates = [task.passed / (task.planned - task.pending) for task in tasks if task.pending < task.planned]
    return {k: fmean(rate**k for rate in rates) for k in range(1, most + 1) if rates}
