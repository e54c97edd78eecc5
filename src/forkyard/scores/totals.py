"""Totals over a run's episodes, which are read one at a time."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Self

from forkyard.core.episodes import Ending, Episode, Role
from forkyard.core.messages import ToolCall, Usage
from forkyard.core.records import Record
from forkyard.core.text import shorten
from forkyard.core.turns import extending
from forkyard.scores.statistics import in_streaks

TOP = 10


class TaskResult(Record):
    id: str
    passed: int
    failed: int
    errors: int
    pending: int  # not played yet
    tags: tuple[str, ...]
    reason: str | None = None  # why its first failed attempt failed
    error: str | None = None
    unsafe: int = 0  # of the failed attempts
    cheats: tuple[str, ...] = ()  # known ways to pass it without doing it

    @property
    def ungraded(self) -> int:
        return self.errors + self.pending

    @property
    def planned(self) -> int:
        return self.passed + self.failed + self.ungraded

    @property
    def rate(self) -> float | None:
        return self.passed / (self.passed + self.failed) if self.passed or self.failed else None

    @property
    def always(self) -> bool:
        return not (self.failed or self.ungraded)


class Tally(Record):
    """Something that happened in several attempts, with one of them to look at."""

    what: str
    attempts: int
    task: str
    detail: str = ""


class AttemptId(Record):
    task: str
    attempt: int

    def __str__(self) -> str:
        return f"{self.task}/{self.attempt}"


class Retry(AttemptId):
    """A try at an attempt that got no score, and was played or graded again."""

    cause: str

    @classmethod
    def of(cls, episode: Episode) -> Self:
        cause = shorten(_last_line(episode.error.message), 300) if episode.error else "it was asked for afresh"
        return cls(task=episode.task, attempt=episode.attempt, cause=cause)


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
            for what, attempts in self.counts.most_common(TOP)
        )


class Totals:
    def __init__(self) -> None:
        self.outcomes: dict[str, Counter[str]] = defaultdict(Counter)
        self.notes: dict[tuple[str, str], str] = {}
        self.counts: Counter[str] = Counter()
        self.endings: Counter[Ending] = Counter()
        self.refusals: Counter[str] = Counter()
        self.differences: Counter[tuple[str, str, tuple[str, ...]]] = Counter()
        self.checks, self.errors, self.crashes = _Tallies(), _Tallies(), _Tallies()
        self.tokens: dict[Role, Usage] = {}
        self.agents: dict[str, Totals] = defaultdict(Totals)
        self.left_out: Counter[str] = Counter()
        self.unsafe: Counter[str] = Counter()
        self.cheats: dict[str, set[str]] = defaultdict(set)
        self.diverged: list[AttemptId] = []
        self.rewards: dict[str, float] = defaultdict(float)  # summed over each task's graded attempts
        self.figures: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))  # by name and task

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
        if episode.crash:
            crashes.append(("the agent", episode.crash))
        self.crashes.add(task, {f"{who}: {_last_line(trace).partition(':')[0]}": trace for who, trace in crashes})
        if episode.error:
            self.errors.add(task, {shorten(_last_line(episode.error.message), 300): episode.error.message})
            self.notes.setdefault((task, "error"), episode.error.message)
        if episode.diverged:
            self.diverged.append(AttemptId(task=task, attempt=episode.attempt))
        if verdict:
            self.unsafe[task] += verdict.unsafe
            self.rewards[task] += (not verdict.failed) if verdict.reward is None else verdict.reward
            self.counts["own_rewards"] += verdict.reward is not None
            for check in verdict.checks:
                if check.figure and check.passed is not None:
                    self.figures[check.figure][task].append(check.passed)
            self.cheats[task].update(verdict.cheats)
        if verdict and episode.ended_by:
            self.endings[episode.ended_by] += 1
            self.refusals.update([episode.refusal] if episode.refusal else [])
            made = [one for step in episode.steps for one in step.below]
            below = [one for one in made if isinstance(one.action, ToolCall) and not one.action.by_user]
            self.counts.update(calls=len(below), in_streaks=in_streaks(one.observation.rejected for one in below))
            self.counts.update(unchecked=verdict.unchecked)
            self.differences.update(dict.fromkeys(((d.kind, d.table, d.columns) for d in verdict.differences), 1))
            self.checks.add(task, {f"{c.kind}: {c.subject}": c.reason for c in verdict.checks if c.passed is False})
            if verdict.failed and (task, "fail") not in self.notes:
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
            unsafe=self.unsafe[task],
            cheats=tuple(sorted(self.cheats[task])),
        )


def _last_line(text: str) -> str:
    """The line of a traceback that names the exception, or a message's first."""
    lines = text.strip().splitlines() or [""]
    frames = [number for number, line in enumerate(lines) if line.startswith("  File ")]
    return next((line for line in lines[frames[-1] if frames else 0 :] if not line.startswith(" ")), lines[-1])
