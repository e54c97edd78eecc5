"""A run's report: how often the agent succeeds, how steadily, why not, and at what cost."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

from forkyard.core.episodes import Ending, Episode, Role
from forkyard.core.messages import ToolCall, Usage
from forkyard.core.records import Record
from forkyard.core.text import shorten
from forkyard.core.turns import extending
from forkyard.measure.statistics import Interval, all_of_k, in_streaks, rate_interval
from forkyard.models.settings import Price
from forkyard.runs.manifest import Manifest
from forkyard.runs.store import read_run

_TOP = 10


class TaskResult(Record):
    id: str
    passed: int
    failed: int
    errors: int
    pending: int  # not played yet
    tags: tuple[str, ...]
    reason: str | None = None  # why its first failed attempt failed
    error: str | None = None

    @property
    def rate(self) -> float | None:
        return self.passed / (self.passed + self.failed) if self.passed or self.failed else None

    @property
    def always(self) -> bool:
        return not (self.failed or self.errors or self.pending)


class Group(Record):
    tasks: int
    pass_at_1: float | None
    interval: Interval | None
    always: int


class CommonDifference(Record):
    kind: str
    table: str
    columns: tuple[str, ...]
    attempts: int


class Tally(Record):
    """Something that happened in several attempts, with one of them to look at."""

    what: str
    attempts: int
    task: str
    detail: str = ""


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
    complete: bool
    pass_at_1: float | None
    interval: Interval | None
    bounds: Interval  # pass@1 if every attempt without a verdict failed, and if every one passed
    pass_at_k: dict[int, float | None]
    pass_hat_k: dict[int, float | None]
    always: int
    idle_passes: tuple[str, ...] | None  # None where it was not measured
    pass_power_k: dict[int, float] | None  # ThinkingBox's (c/n)^k, for its tasks only
    notes: dict[str, str]
    evaluation_only: int  # tasks that must not be trained on
    by_tag: dict[str, Group]
    by_agent: dict[str, Group]  # of a mixture
    harness_calls: int
    extending_calls: int  # those of them that went on from the reply before
    left_out: dict[str, int]  # of a harness's requests, with the attempts in which it was
    differences: tuple[CommonDifference, ...]
    failed_checks: tuple[Tally, ...]
    error_causes: tuple[Tally, ...]
    crashes: tuple[Tally, ...]
    invalid_rate: float | None  # of the calls that reached the bare world, those in a run of rejected ones
    tool_crashes: int
    unsafe: int
    unchecked: int  # passes whose rubrics no judge saw
    truncated: int
    ended_by: dict[Ending, int]
    tokens: dict[Role, Usage]
    cost: float | None
    cost_per_always: float | None
    tasks: tuple[TaskResult, ...]


def report(run: str | Path, prices: Mapping[Role, Price] | None = None) -> Report:
    """Read a run, finished or not. `prices` replace those that it was started with."""
    return read_report(Path(run), prices or {})[0]


def read_report(run: Path, prices: Mapping[Role, Price]) -> tuple[Report, Manifest]:
    seen, retried = _Seen(), 0
    with read_run(run) as store:
        manifest, baselines = store.manifest, store.baselines()
        for episode in store.episodes():
            seen.add(episode)
        for episode in store.abandoned():
            seen.pay(episode)
            retried += 1
    plan, k = manifest.plan, manifest.plan.k
    priced = {role: s.model_copy(update={"price": prices.get(role, s.price)}) for role, s in plan.models.items()}
    cost = plan.with_models({role: s.beside(priced.get("agent")) for role, s in priced.items()}).cost(seen.tokens)
    tasks = [seen.result(entry.id, entry.tags, k) for entry in manifest.tasks]
    whole, planned = group(tasks), len(tasks) * k
    passed, failed, errors = (sum(getattr(task, key) for task in tasks) for key in ("passed", "failed", "errors"))
    any_of, all_of = ([*curve, *[None] * (k - len(curve))][:k] for curve in curves(tasks))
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
        complete=passed + failed == planned,
        pass_at_1=whole.pass_at_1,
        interval=whole.interval,
        bounds=(passed / planned, (planned - failed) / planned),
        pass_at_k=dict(enumerate(any_of, 1)),
        pass_hat_k=dict(enumerate(all_of, 1)),
        always=whole.always,
        idle_passes=tuple(task.id for task in tasks if baselines.get(task.id)) if baselines else None,
        pass_power_k=_power(tasks, k) if plan.world.startswith("thinkingbox:") else None,
        notes=manifest.notes,
        evaluation_only=sum(entry.evaluation_only for entry in manifest.tasks),
        by_tag={tag: group(tagged) for tag, tagged in by_tag(tasks).items()},
        by_agent={
            name: group([one.result(id, (), one.outcomes[id].total()) for id in list(one.outcomes)])
            for name, one in sorted(seen.agents.items())
        },
        harness_calls=seen.counts["harness_calls"],
        extending_calls=seen.counts["extending_calls"],
        left_out=dict(seen.left_out.most_common()),
        differences=tuple(
            CommonDifference(kind=kind, table=table, columns=columns, attempts=attempts)
            for (kind, table, columns), attempts in seen.differences.most_common(_TOP)
        ),
        failed_checks=seen.checks.top(),
        error_causes=seen.errors.top(),
        crashes=seen.crashes.top(),
        invalid_rate=seen.counts["in_streaks"] / seen.counts["calls"] if seen.counts["calls"] else None,
        tool_crashes=seen.counts["tool_crashes"],
        unsafe=seen.counts["unsafe"],
        unchecked=seen.counts["unchecked"],
        truncated=seen.counts["truncated"],
        ended_by=dict(seen.endings.most_common()),
        tokens=seen.tokens,
        cost=cost,
        cost_per_always=cost / whole.always if cost is not None and whole.always else None,
        tasks=tuple(tasks),
    )
    return result, manifest


def group(tasks: Sequence[TaskResult]) -> Group:
    rates = [task.rate for task in tasks if task.rate is not None]
    return Group(
        tasks=len(tasks),
        pass_at_1=fmean(rates) if rates else None,
        interval=rate_interval(rates, sum(task.passed + task.failed for task in tasks)) if rates else None,
        always=sum(task.always for task in tasks),
    )


def by_tag(tasks: Sequence[TaskResult]) -> dict[str, list[TaskResult]]:
    tagged = defaultdict(list)
    for task in tasks:
        for tag in set(task.tags):
            tagged[tag].append(task)
    return dict(sorted(tagged.items()))


def curves(tasks: Sequence[TaskResult]) -> tuple[list[float], list[float]]:
    """pass@k and pass^k from k = 1. Each is the mean over the tasks that have at least k graded attempts."""
    alike = Counter((task.passed, task.failed) for task in tasks)
    terms: dict[int, list[tuple[float, float, int]]] = defaultdict(list)
    for (passed, failed), number in alike.items():
        both = zip(all_of_k(passed + failed, failed), all_of_k(passed + failed, passed), strict=True)
        for k, (none, every) in enumerate(both):
            terms[k].append((1 - none, every, number))
    columns = [tuple(zip(*at_k, strict=True)) for at_k in terms.values()]
    return [fmean(some, weights) for some, _, weights in columns], [
        fmean(every, weights) for _, every, weights in columns
    ]


def _power(tasks: Sequence[TaskResult], most: int) -> dict[int, float]:
    """As ThinkingBox computes it: biased upwards, and with errors counted as failures."""
    rates = [task.passed / (most - task.pending) for task in tasks if task.pending < most]
    return {k: fmean(rate**k for rate in rates) for k in range(1, most + 1) if rates}


class _Tallies:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.examples: dict[str, tuple[str, str]] = {}

    def add(self, task: str, found: Mapping[str, str]) -> None:
        for what, detail in found.items():
            self.counts[what] += 1
            self.examples.setdefault(what, (task, detail))

    def top(self) -> tuple[Tally, ...]:
        return tuple(
            Tally(what=what, attempts=attempts, task=self.examples[what][0], detail=self.examples[what][1])
            for what, attempts in self.counts.most_common(_TOP)
        )


class _Seen:
    """Totals over episodes, which are read one at a time."""

    def __init__(self) -> None:
        self.outcomes: dict[str, Counter[str]] = defaultdict(Counter)
        self.notes: dict[tuple[str, str], str] = {}
        self.counts: Counter[str] = Counter()
        self.endings: Counter[Ending] = Counter()
        self.differences: Counter[tuple[str, str, tuple[str, ...]]] = Counter()
        self.checks, self.errors, self.crashes = _Tallies(), _Tallies(), _Tallies()
        self.tokens: dict[Role, Usage] = {}
        self.agents: dict[str, _Seen] = defaultdict(_Seen)
        self.left_out: Counter[str] = Counter()

    def pay(self, episode: Episode) -> None:
        for role, usage in episode.usage.items():
            self.tokens[role] = self.tokens.get(role, Usage()) + usage

    def add(self, episode: Episode) -> None:
        self.pay(episode)
        task, verdict = episode.task, episode.verdict
        self.outcomes[task][episode.outcome] += 1
        if episode.agent:
            self.agents[episode.agent].outcomes[task][episode.outcome] += 1
        self.left_out.update(episode.left_out)
        self.counts.update(
            harness_calls=sum(t.sampled for t in episode.turns), extending_calls=extending(episode.turns)
        )
        crashes = [(e.action.name, e.crash) for e in episode.exchanges if e.crash and isinstance(e.action, ToolCall)]
        self.counts.update(tool_crashes=len(crashes), truncated=episode.truncated)
        crashes += [("the agent", episode.crash)] if episode.crash else []
        self.crashes.add(task, {f"{who}: {_last_line(trace).partition(':')[0]}": trace for who, trace in crashes})
        if episode.error:
            self.errors.add(task, {shorten(_last_line(episode.error.message), 300): episode.error.message})
            self.notes.setdefault((task, "error"), episode.error.message)
        if verdict and episode.ended_by:
            self.endings[episode.ended_by] += 1
            below = [one for step in episode.steps for one in step.below if isinstance(one.action, ToolCall)]
            self.counts.update(calls=len(below), in_streaks=in_streaks(one.observation.rejected for one in below))
            self.counts.update(unsafe=verdict.unsafe, unchecked=verdict.unchecked)
            self.differences.update(dict.fromkeys(((d.kind, d.table, d.columns) for d in verdict.differences), 1))
            self.checks.add(task, {f"{c.kind}: {c.subject}": c.reason for c in verdict.checks if c.passed is False})
            if not verdict.passed and (task, "fail") not in self.notes:
                self.notes[task, "fail"] = verdict.reason

    def result(self, task: str, tags: tuple[str, ...], k: int) -> TaskResult:
        counts = self.outcomes[task]
        return TaskResult(
            id=task,
            passed=counts["pass"],
            failed=counts["fail"],
            errors=counts["error"],
            pending=k - counts.total(),
            tags=tags,
            reason=self.notes.get((task, "fail")),
            error=self.notes.get((task, "error")),
        )


def _last_line(text: str) -> str:
    """The line of a traceback that names the exception, or a message's first."""
    lines = text.strip().splitlines() or [""]
    frames = [number for number, line in enumerate(lines) if line.startswith("  File ")]
    return next((line for line in lines[frames[-1] if frames else 0 :] if not line.startswith(" ")), lines[-1])
