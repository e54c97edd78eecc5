"""What a task's attempts come to as a test, and what it says when it does not pass."""

import json
from collections import defaultdict
from collections.abc import Iterator
from textwrap import indent
from typing import NamedTuple

from forkyard.core.episodes import Episode, Outcome, Reply, describe_failure
from forkyard.core.text import shorten
from forkyard.reporting.blocks import printable
from forkyard.rollout.store import Store

_MOST_CAUSES, _MOST_ROWS, _MOST_STEPS = 5, 10, 10


class TaskOutcome(NamedTuple):
    outcome: Outcome
    text: str = ""


def outcome_of(store: Store, task: str) -> TaskOutcome:
    """It fails if any attempt did, and passes if all did. An attempt with no verdict says nothing of the agent."""
    k, briefs = store.manifest.plan.k, store.briefs(task)
    failed = [brief for brief in briefs if brief.outcome == "fail"]
    errors = [brief for brief in briefs if brief.outcome == "error"]
    if failed:
        lines = [f"{len(failed)} of {k} attempts failed: {failed[0].cause}"]
    elif errors:
        lines = [f"{len(errors)} of {k} attempts are in error, and have no verdict: {errors[0].cause}"]
    elif len(briefs) == k:
        return TaskOutcome("pass")
    else:
        lines = []
    if len(briefs) < k:
        lines.append(f"{k - len(briefs)} of {k} attempts were not played: the run was stopped, or reached `max_cost`")
    alike = defaultdict(list)
    for brief in [*failed, *errors]:
        alike[brief.outcome, brief.cause].append(brief.attempt)
    for (outcome, _), (first, *others) in list(alike.items())[:_MOST_CAUSES]:
        likewise = f", as {'did' if outcome == 'fail' else 'are'} {len(others)} more" if others else ""
        lines.append(f"\nAttempt {first} {'failed' if outcome == 'fail' else 'is in error'}{likewise}:")
        lines += [indent(line, "  ") for line in _details(store.get(task, first))]
    return TaskOutcome("fail" if failed else "error", printable("\n".join(lines)))


def _details(episode: Episode) -> Iterator[str]:
    if not episode.verdict:
        yield episode.error.message if episode.error else ""
        return
    differences = episode.verdict.differences
    for difference in differences[:_MOST_ROWS]:
        yield shorten(difference.summary, 500)
        for label, row in (("expected:", difference.expected), ("actual:  ", difference.actual)):
            yield f"  {label} {'no row' if row is None else _json(row)}"
    if len(differences) > _MOST_ROWS:
        yield f"and {len(differences) - _MOST_ROWS} more rows"
    for check in episode.verdict.checks:
        if check.passed is False:
            yield shorten(describe_failure(check.kind, check.subject) + (check.reason and f" ({check.reason})"), 500)
    yield f"Ended by {episode.ended_by}. Its last steps:" if episode.steps else f"Ended by {episode.ended_by}."
    for step in episode.steps[-_MOST_STEPS:]:
        if isinstance(step.action, Reply):
            yield f"  said {_json(step.action.text)}"
        else:
            yield f"  {step.action.name} {_json(step.action.arguments)} -> {_json(step.observation.text)}"
    if episode.crash:
        yield episode.crash[-2000:]


def _json(value: object) -> str:
    return shorten(json.dumps(value, ensure_ascii=False), 300)
