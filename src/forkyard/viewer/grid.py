"""A run as tasks by attempts. It reads counts and summaries, so a large run opens as a small one does."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple
from urllib.parse import urlencode

from pydantic import BaseModel, Field

from forkyard.core.records import digest
from forkyard.rollout.manifest import Manifest
from forkyard.rollout.store import Brief, Store
from forkyard.scores.reliability import Group, curves, group
from forkyard.scores.totals import TaskResult
from forkyard.viewer.charts import Chart, by_k, chart
from forkyard.viewer.findings import Attempts, RunFindings, findings, with_cause

PAGE, ACROSS = 25, 64  # tasks on a page, and attempts in a row unless the task is alone


class Filters(BaseModel):
    outcome: Literal["", "flaky", "pass", "fail", "error"] = ""
    tag: str = ""
    harness: str = ""
    task: str = ""
    find: str = ""  # a part of some ids
    cause: str = ""
    difference: str = ""
    check: str = ""
    page: int = Field(default=1, ge=1)

    def but(self, **changes: object) -> dict[str, object]:
        """The query of the first page with these changed."""
        return self.model_dump(include=set(Filters.model_fields) - {"page"}, exclude_defaults=True) | changes

    @property
    def query(self) -> str:
        return urlencode(self.model_dump(include=set(Filters.model_fields), exclude_defaults=True), errors="replace")


class Place(NamedTuple):
    task: str
    attempt: int


class GridRow(NamedTuple):
    task: TaskResult
    cells: list[Brief | None]  # None is not played yet
    more: int
    cause: str
    pair: tuple[int, int] | None  # a passing and a failing attempt


class Grid(NamedTuple):
    manifest: Manifest
    totals: dict[str, int]  # as are the next two, of the chosen tasks, tag and harness
    figures: Group
    chart: Chart | None
    findings: RunFindings  # of the chosen tasks and tag
    tags: list[str]
    harnesses: list[str]
    rows: list[GridRow]
    matched: int
    page: int
    pages: int
    held: bool  # the rows are where the reader had them, and no longer in order


def results(store: Store, manifest: Manifest, harness: str = "") -> tuple[list[TaskResult], list[str]]:
    """For each task, and the agents of a mixture that have played."""
    own = defaultdict[str, dict[str, int]](dict)
    played = defaultdict[str, int](int)
    harnesses = set[str]()
    for task, agent, outcome, number in store.counts():
        played[task] += number
        if agent:
            harnesses.add(agent)
        if harness in ("", agent):
            own[task][outcome] = own[task].get(outcome, 0) + number
    return [
        TaskResult(
            id=task.id,
            passed=own[task.id].get("pass", 0),
            failed=own[task.id].get("fail", 0),
            errors=own[task.id].get("error", 0),
            pending=max(manifest.planned(played[task.id]) - played[task.id], 0),
            tags=task.tags,
        )
        for task in manifest.tasks
    ], sorted(harnesses)


def grid(
    store: Store, filters: Filters, whole: bool = False, held: Sequence[str] = (), found: RunFindings | None = None
) -> Grid:
    """`whole` puts every task and attempt on one page. The tasks whose digests are `held` keep their places."""
    manifest = store.manifest
    tasks, harnesses = results(store, manifest, filters.harness)
    tags = sorted({tag for task in tasks for tag in task.tags})
    tasks = _chosen(tasks, filters)
    found = found or chosen_findings(store, filters)
    only = _failing_so(store, found, filters)
    shown = _in_order(tasks, filters, only)
    size = max(len(shown), 1) if whole else PAGE
    pages = max(math.ceil(len(shown) / size), 1)
    page = min(filters.page, pages)
    in_order = shown[(page - 1) * size : page * size]
    known = {digest(task.id): task for task in tasks} if held else {}
    placed = list({task.id: task for task in (*(known[key] for key in held if key in known), *in_order)}.values())[
        :size
    ]
    any_of, all_of = curves(tasks)
    lines = {"pass@k: any of k attempts": by_k(any_of, "@"), "pass^k: all of k": by_k(all_of, "^")}
    totals = {key: sum(getattr(task, key) for task in tasks) for key in ("passed", "failed", "errors", "pending")}
    across = None if whole or len(shown) == 1 else ACROSS
    return Grid(
        manifest,
        totals | {"flaky": sum(_has(task, "flaky") for task in tasks)},
        group(tasks),
        chart("Reliability", "k", lines) if len(any_of) > 1 else None,
        found,
        tags,
        harnesses,
        [_row(store, task, filters, across, only, found) for task in placed],
        len(shown),
        page,
        pages,
        placed != in_order,
    )


def neighbours(store: Store, filters: Filters, found: RunFindings, at: Place) -> tuple[Place | None, Place | None]:
    """The attempts before and after `at` among all that the filters keep, in the grid's order."""
    only = _failing_so(store, found, filters)
    tasks = _chosen(results(store, store.manifest, filters.harness)[0], filters)
    ids = [task.id for task in _in_order(tasks, filters, only)]
    if at.task not in ids:
        return None, None
    row = ids.index(at.task)
    near = [
        Place(id, brief.attempt)
        for id in ids[max(row - 1, 0) : row + 2]
        for brief in _with_outcome(_matching(store.briefs(id), id, filters, only), filters)
    ]
    earlier = ids[max(row - 1, 0) : row]
    before = [one for one in near if one.task in earlier or (one.task == at.task and one.attempt < at.attempt)]
    after = [one for one in near[len(before) :] if one != at]
    return before[-1] if before else None, after[0] if after else None


def chosen_findings(store: Store, filters: Filters) -> RunFindings:
    return findings(store, _chosen(results(store, store.manifest)[0], filters))


def _chosen(tasks: Sequence[TaskResult], filters: Filters) -> list[TaskResult]:
    named = (task for task in tasks if filters.task in ("", task.id) and filters.find.casefold() in task.id.casefold())
    return [task for task in named if filters.tag in ("", *task.tags)]


def _in_order(tasks: Sequence[TaskResult], filters: Filters, only: Attempts | None) -> list[TaskResult]:
    shown = [task for task in tasks if _has(task, filters.outcome) and (only is None or only.get(task.id))]
    return sorted(shown, key=_interest if only is None else lambda task: (0, -len(only[task.id])))


def _matching(briefs: Sequence[Brief], task: str, filters: Filters, only: Attempts | None) -> list[Brief]:
    """By all but their outcome."""
    wanted = None if only is None else set(only.get(task, ()))
    return [one for one in briefs if filters.harness in ("", one.agent) and (wanted is None or one.attempt in wanted)]


def _with_outcome(briefs: Sequence[Brief], filters: Filters) -> list[Brief]:
    return [brief for brief in briefs if filters.outcome in ("", "flaky", brief.outcome)]


def _failing_so(store: Store, found: RunFindings, filters: Filters) -> Attempts | None:
    """The attempts with the chosen cause, difference and check. None if none is chosen."""
    chosen = [with_cause(store, found, filters.cause)] if filters.cause else []
    for wanted in [("difference", filters.difference), ("check", filters.check)]:
        if wanted[1]:
            chosen.append(next((one.attempts for one in found.symptoms if (one.filter, one.key) == wanted), {}))
    if not chosen:
        return None
    return {
        task: sorted(set(own).intersection(*(one.get(task, ()) for one in chosen))) for task, own in chosen[0].items()
    }


def _has(task: TaskResult, outcome: str) -> bool:
    if outcome == "flaky":
        return bool(task.passed and task.failed)
    return not outcome or {"pass": task.passed, "fail": task.failed, "error": task.errors}[outcome] > 0


def _interest(task: TaskResult) -> tuple[int, float]:
    """Flaky tasks, the most even first; then those that fail, err, pass and wait."""
    if task.passed and task.failed:
        return 0, abs(task.passed - task.failed) / (task.passed + task.failed)
    if task.failed:
        return 1, 0
    if task.errors:
        return 2, 0
    return (3, 0) if task.passed else (4, 0)


def _row(
    store: Store, task: TaskResult, filters: Filters, across: int | None, only: Attempts | None, found: RunFindings
) -> GridRow:
    briefs = [brief for brief in store.briefs(task.id) if filters.harness in ("", brief.agent)]
    matching = _matching(briefs, task.id, filters, only)
    first = {brief.outcome: brief for brief in reversed(matching)}
    worst = first.get("error") if filters.outcome == "error" else first.get("fail") or first.get("error")
    passing = next((brief for brief in briefs if brief.outcome == "pass"), None)
    pair = (passing.attempt, first["fail"].attempt) if passing and "fail" in first else None
    cells: list[Brief | None] = [*_with_outcome(matching, filters)]
    shown = cells[:across]
    waiting = 0 if filters.outcome or only is not None else min(task.pending, ACROSS - len(shown))
    cause = found.why(store, task.id, worst.attempt) or worst.cause if worst else ""
    return GridRow(task, shown + [None] * waiting, len(cells) - len(shown), cause, pair)
