"""Totals over one task's episodes, which are read one at a time."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, Self, TypeVar

from pydantic import Field

from forkyard.core.episodes import Ending, Episode, Role, Verdict
from forkyard.core.messages import ToolCall, Usage
from forkyard.core.text import shorten
from forkyard.core.turns import extending
from forkyard.rollout.store import Store
from forkyard.scores.imported import ImportTotals
from forkyard.scores.statistics import in_streaks
from forkyard.scores.summaries import TaskSummary
from forkyard.scores.totals import TaskResult, last_line

Occurrences = dict[str, tuple[int, str]]  # for each thing that happened: in how many attempts, and the first's detail
Key = TypeVar("Key")


class TaskTotals(TaskSummary):
    kind: ClassVar[str] = "totals"

    outcomes: Counter[str] = Field(default_factory=Counter)
    agents: dict[str, Counter[str]] = Field(default_factory=dict)  # the outcomes, for each of a mixture
    # Plain dicts, as a Counter takes many times as long to make and to validate.
    counts: dict[str, int] = Field(default_factory=dict)
    endings: dict[Ending, int] = Field(default_factory=dict)
    refusals: dict[str, int] = Field(default_factory=dict)
    left_out: dict[str, int] = Field(default_factory=dict)
    differences: dict[str, tuple[int, tuple[str, str, tuple[str, ...]]]] = Field(default_factory=dict)
    checks: Occurrences = Field(default_factory=dict)
    failures: dict[str, dict[str, list[int]]] = Field(default_factory=dict)  # attempts, by "difference" and "check"
    errors: Occurrences = Field(default_factory=dict)
    crashes: Occurrences = Field(default_factory=dict)
    usage: dict[Role, dict[str, Usage]] = Field(default_factory=dict)  # apart, by what is known of its price
    figures: dict[str, tuple[int, int]] = Field(default_factory=dict)  # checks that passed, and that were made
    reason: str | None = None
    error: str | None = None
    cheats: tuple[str, ...] = ()
    diverged: list[int] = Field(default_factory=list)
    reward: float = 0  # summed over the graded attempts
    imported: ImportTotals | None = None

    @classmethod
    def work_out(cls, store: Store, task: str) -> Self:
        return cls.of(store.get(task, attempt) for attempt in store.outcomes(task))

    @classmethod
    def of(cls, episodes: Iterable[Episode]) -> Self:
        totals = cls()
        for episode in episodes:
            totals._add(episode)
        return totals

    def result(self, task: str, tags: tuple[str, ...], k: int) -> TaskResult:
        notes = {"reason": self.reason, "error": self.error, "cheats": self.cheats}
        return TaskResult.of(task, self.outcomes, k, tags=tags, unsafe=self.counts.get("unsafe", 0), **notes)

    def pay(self, episode: Episode) -> None:
        for role, usage in episode.usage.items():
            known = "nothing" if usage == Usage() else "tokens" if usage.dollars is None else "dollars"
            parts = self.usage.setdefault(role, {})
            parts[known] = parts[known] + usage if known in parts else usage

    def _count(self, **numbers: int) -> None:
        for name, number in numbers.items():
            if number:
                self.counts[name] = self.counts.get(name, 0) + number

    def _add(self, episode: Episode) -> None:
        self.pay(episode)
        self.outcomes[episode.outcome] += 1
        if episode.agent:
            self.agents.setdefault(episode.agent, Counter())[episode.outcome] += 1
        _count_each(self.left_out, episode.left_out)
        if episode.turns:
            self._count(harness_calls=sum(t.sampled for t in episode.turns), extending_calls=extending(episode.turns))
        crashes = [(e.action.name, e.crash) for e in episode.exchanges if e.crash and isinstance(e.action, ToolCall)]
        self._count(tool_crashes=len(crashes), truncated=episode.truncated)
        if episode.crash:
            crashes.append(("the agent", episode.crash))
        _note(self.crashes, {f"{who}: {last_line(trace).partition(':')[0]}": trace for who, trace in crashes})
        if episode.error:
            _note(self.errors, {shorten(last_line(episode.error.message), 300): episode.error.message})
            self.error = episode.error.message if self.error is None else self.error
        if episode.diverged:
            self.diverged.append(episode.attempt)
        if episode.imported:
            self.imported = self.imported or ImportTotals()
            self.imported.add(episode)
        if episode.verdict:
            self._add_verdict(episode.verdict)
            if episode.ended_by:
                self._add_finished(episode, episode.verdict, episode.ended_by)

    def _add_verdict(self, verdict: Verdict) -> None:
        self._count(unsafe=int(verdict.unsafe), own_rewards=int(verdict.reward is not None))
        self.reward += (not verdict.failed) if verdict.reward is None else verdict.reward
        for check in verdict.checks:
            if check.figure and check.passed is not None:
                passed, made = self.figures.get(check.figure, (0, 0))
                self.figures[check.figure] = passed + check.passed, made + 1
        if verdict.cheats:
            self.cheats = tuple(sorted({*self.cheats, *verdict.cheats}))

    def _add_finished(self, episode: Episode, verdict: Verdict, ending: Ending) -> None:
        _count_each(self.endings, [ending])
        _count_each(self.refusals, [episode.refusal] if episode.refusal else [])
        made = [one for step in episode.steps for one in step.below]
        below = [one for one in made if isinstance(one.action, ToolCall) and not one.action.by_user]
        self._count(calls=len(below), in_streaks=in_streaks(one.observation.rejected for one in below))
        self._count(unchecked=int(verdict.unchecked))
        kinds = dict.fromkeys((d.kind, d.table, d.columns) for d in verdict.differences)
        _note(self.differences, {repr(kind): kind for kind in kinds})
        checks = {f"{c.kind}: {c.subject}": c.reason for c in verdict.checks if c.passed is False}
        _note(self.checks, checks)
        for name, keys in {"difference": {difference_key(*kind) for kind in kinds}, "check": set(checks)}.items():
            for key in sorted(keys):
                self.failures.setdefault(name, {}).setdefault(key, []).append(episode.attempt)
        if verdict.failed and self.reason is None:
            self.reason = verdict.reason


def difference_key(kind: str, table: str, columns: Sequence[str]) -> str:
    return f"{kind} {table}({','.join(columns)})"


def _count_each(known: dict[Key, int], found: Iterable[Key]) -> None:
    for key in found:
        known[key] = known.get(key, 0) + 1


def _note(known: dict[str, tuple[int, Key]], found: Mapping[str, Key]) -> None:
    for what, detail in found.items():
        attempts, first = known.get(what, (0, detail))
        known[what] = attempts + 1, first
