"""A run's explained failures, grouped into causes, and the tasks that may be at fault themselves."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar, Self

from pydantic import BaseModel, Field

from forkyard.core.explanations import NOT_TRIED, Explained, Mistake, ModelWording, Place
from forkyard.core.records import Record, digest
from forkyard.core.text import shorten
from forkyard.rollout.store import Store
from forkyard.scores.summaries import TaskSummary
from forkyard.scores.totals import AttemptId

_EXAMPLES = 3
_HABITUAL = 2 / 3  # of the attempts at the tasks in which it occurs
# The keys of causes that are the same in every attempt whatever the task: a limit, a crash or a layer.
_HINDERED = re.compile(r"(max_steps|max_turns|context|time|refusal|crash)($| with `)|stopped \S+$")


class CauseExample(AttemptId):
    step: int | None
    text: str  # its edit, or why there is none


class Cause(Record):
    key: str  # the same in every run
    title: str
    episodes: int  # an episode with several causes counts under each
    tasks: int
    alone: int  # episodes that have no other cause
    gain: float  # in pass@1, if those passed
    repaired: int  # episodes whose repair was run; the others rest on the verdict alone
    by_task: dict[str, int]  # its episodes
    habitual: bool | None  # None where its tasks have one attempt each, or failures that are not explained yet
    right_was: dict[Place, int]  # where the right value was to be had, in how many episodes
    examples: tuple[CauseExample, ...]
    by_model: ModelWording | None = None


class SuspectTask(Record):
    task: str
    reason: str


class Causes(Record):
    failed: int = 0
    explained: int = 0
    repaired: int = 0
    untried: int = 0  # explained from the verdict alone, for want of time
    causes: tuple[Cause, ...] = ()
    suspects: tuple[SuspectTask, ...] = ()


class _CauseInTask(BaseModel):
    title: str
    exact: list[str] = []  # the closer titles that its episodes have; two are enough to tell that they differ
    tools: list[str] = []
    right_was: Counter[Place] = Field(default_factory=Counter)
    attempts: list[int] = []
    alone: int = 0
    repaired: int = 0
    examples: list[tuple[int, int, CauseExample]] = []  # the simplest

    @property
    def episodes(self) -> int:
        return len(self.attempts)

    def add(self, found: Explained, mistake: Mistake) -> None:
        self.exact = list(dict.fromkeys([*self.exact, mistake.exact]))[:2]
        self.tools = list(dict.fromkeys(filter(None, [*self.tools, mistake.tool])))
        self.right_was.update([mistake.right_was] if mistake.right_was else [])
        self.attempts.append(found.attempt)
        self.alone += len(found.mistakes) == 1
        self.repaired += bool(found.edits)
        rank = 100 * len(found.mistakes) + (len(found.edits) or 99)
        ranked = [*self.examples, (rank, found.attempt, _example(found, mistake))]
        self.examples = sorted(ranked, key=lambda one: one[:2])[:_EXAMPLES]


class TaskCauses(TaskSummary):
    kind: ClassVar[str] = "causes"

    explained: int = 0
    repaired: int = 0
    untried: int = 0
    causes: dict[str, _CauseInTask] = Field(default_factory=dict)
    doubts: tuple[tuple[str, ...], tuple[str, ...]] = ((), ())  # if the run has no pass, and if it has

    @classmethod
    def work_out(cls, store: Store, task: str) -> Self:
        summary, failures = cls(), []
        for found in store.explained(task):
            failures.append(found.model_copy(update={"calls": ()}))
            for mistake in found.mistakes:
                summary.causes.setdefault(mistake.cause, _CauseInTask(title=mistake.title)).add(found, mistake)
        summary.explained, summary.repaired = len(failures), sum(bool(found.edits) for found in failures)
        summary.untried = sum(found.reason == NOT_TRIED for found in failures)
        outcomes = Counter(store.outcomes(task).values() if failures else ())
        if failures and not outcomes["pass"]:
            summary.doubts = (
                (*_doubts(failures, outcomes["fail"], False),),
                (*_doubts(failures, outcomes["fail"], True),),
            )
        return summary


def _cause(
    key: str,
    tasks: Mapping[str, _CauseInTask],
    graded: Mapping[str, int],
    unexplained: Mapping[str, int],
    wording: ModelWording | None,
) -> Cause:
    attempts, episodes = sum(graded[task] for task in tasks), sum(one.episodes for one in tasks.values())
    unknown = attempts == len(tasks) or any(unexplained[task] for task in tasks)
    places = sum((one.right_was for one in tasks.values()), Counter[Place]())
    # Every task's first comes before any task's second.
    examples = sorted((n, one[0], task, one[2]) for task, own in tasks.items() for n, one in enumerate(own.examples))
    return Cause(
        key=key,
        title=_title(list(tasks.values())),
        episodes=episodes,
        tasks=len(tasks),
        alone=sum(one.alone for one in tasks.values()),
        gain=math.fsum(one.alone / graded[task] for task, one in tasks.items()) / len(graded),
        repaired=sum(one.repaired for one in tasks.values()),
        by_task={task: tasks[task].episodes for task in sorted(tasks)},
        habitual=None if unknown else episodes >= _HABITUAL * attempts,
        right_was=dict(places.most_common()),
        examples=tuple(example for *_, example in examples[:_EXAMPLES]),
        by_model=wording,
    )


def _title(tasks: Sequence[_CauseInTask]) -> str:
    exact = {title for one in tasks for title in one.exact}
    title = (exact.pop() if len(exact) == 1 else "") or tasks[0].title
    tools = [f"`{tool}`" for tool in sorted({tool for one in tasks for tool in one.tools})]
    return f"{title} in {' or '.join(tools) if len(tools) <= 2 else f'{len(tools)} tools'}" if tools else title


def _example(found: Explained, mistake: Mistake) -> CauseExample:
    step, text = found.step, f"No repair, as {found.reason}."
    if found.edits:
        edit, others = found.edits[mistake.edit or 0], len(found.edits) - 1
        step, text = (
            edit.step,
            edit.text + (f" The repair has {others} more edit{'s' * (others > 1)}." if others else ""),
        )
    return CauseExample(task=found.task, attempt=found.attempt, step=step, text=text)


def read_causes(store: Store, outcomes: Mapping[str, Counter[str]] | None = None) -> Causes:
    """`outcomes` counts each task's, in the run's order, if the caller has done that already."""
    outcomes = outcomes or {task.id: Counter(store.outcomes(task.id).values()) for task in store.manifest.tasks}
    graded = {id: own["pass"] + own["fail"] for id, own in outcomes.items() if own["pass"] or own["fail"]}
    tasks = dict(TaskCauses.read(store, [id for id, own in outcomes.items() if own["fail"]]))
    unexplained = {id: outcomes[id]["fail"] - task.explained for id, task in tasks.items()}
    by_cause = defaultdict[str, dict[str, _CauseInTask]](dict)
    for id, task in tasks.items():
        for key, part in task.causes.items():
            by_cause[key][id] = part
    wordings, passes = store.wordings(), any(own["pass"] for own in outcomes.values())
    causes = [_cause(key, parts, graded, unexplained, wordings.get(key)) for key, parts in by_cause.items()]
    return Causes(
        failed=sum(own["fail"] for own in outcomes.values()),
        explained=sum(task.explained for task in tasks.values()),
        repaired=sum(task.repaired for task in tasks.values()),
        untried=sum(task.untried for task in tasks.values()),
        causes=tuple(sorted(causes, key=lambda cause: (-cause.episodes, -cause.gain, cause.key))),
        suspects=tuple(SuspectTask(task=id, reason=why) for id, task in tasks.items() for why in task.doubts[passes]),
    )


def _doubts(failures: Sequence[Explained], attempts: int, passes_others: bool) -> Iterator[str]:
    """An agent that passes nothing leaves the same things undone in every task, which says nothing of the task."""
    values = [value for found in failures for edit in found.edits for value in edit.values]
    places = [(value, value.right_from.place) for value in values if value.right_from]
    in_reach = [value.right for value, place in places if place not in ("nowhere", "unseen")]
    hidden = next((value for value, place in places if place == "nowhere" and value.right not in in_reach), None)
    hindered = any(_HINDERED.match(mistake.cause) for found in failures for mistake in found.mistakes)
    if hidden:
        needed = f"`{hidden.name}` must be {shorten(repr(hidden.right), 80)}"
        yield f"{needed}, which appears nowhere that the agent could see"
    elif (
        len(failures) == attempts > 1 and len({*map(_signature, failures)}) == 1 and failures[0].edits and not hindered
    ):
        edits = failures[0].edits
        if passes_others or any(edit.kind in ("drop", "change") for edit in edits):
            every = "both" if attempts == 2 else f"all {attempts}"
            yield f"{every} attempts need the same repair: {shorten(' '.join(edit.text for edit in edits), 200)}"


def _signature(found: Explained) -> str:
    edits = [
        (edit.kind, edit.tool, edit.fact, [(v.name, v.wrong) for v in edit.values if edit.kind == "change"])
        for edit in found.edits
    ]
    return digest([edits, [edit.text for edit in found.edits if edit.kind == "drop"]])
