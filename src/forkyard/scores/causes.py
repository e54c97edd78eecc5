"""A run's explained failures, grouped into causes, and the tasks that may be at fault themselves."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from forkyard.core.explanations import Explained, Mistake, ModelWording, Place
from forkyard.core.records import Record, digest
from forkyard.core.text import shorten
from forkyard.rollout.store import Store
from forkyard.scores.totals import AttemptId

_EXAMPLES = 3
_HABITUAL = 2 / 3  # of the attempts at the tasks in which it occurs
_CUT_OFF = re.compile(r"(max_steps|max_turns|context|time|refusal|crash)($| with `)")  # the keys of such causes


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
    causes: tuple[Cause, ...] = ()
    suspects: tuple[SuspectTask, ...] = ()


@dataclass
class _CauseTally:
    mistakes: Counter[Mistake] = field(default_factory=Counter)
    tasks: Counter[str] = field(default_factory=Counter)
    alone: Counter[str] = field(default_factory=Counter)
    repaired: int = 0
    examples: dict[str, list[tuple[int, int, CauseExample]]] = field(default_factory=dict)  # each task's simplest

    def add(self, found: Explained, mistake: Mistake) -> None:
        self.mistakes[mistake] += 1
        self.tasks[found.task] += 1
        self.alone[found.task] += len(found.mistakes) == 1
        self.repaired += bool(found.edits)
        rank = 100 * len(found.mistakes) + (len(found.edits) or 99)
        ranked = [*self.examples.get(found.task, ()), (rank, found.attempt, _example(found, mistake))]
        self.examples[found.task] = sorted(ranked)[:_EXAMPLES]

    def cause(
        self, key: str, graded: Mapping[str, int], unexplained: Counter[str], wording: ModelWording | None
    ) -> Cause:
        attempts, episodes = sum(graded[task] for task in self.tasks), self.tasks.total()
        unknown = attempts == len(self.tasks) or any(unexplained[task] for task in self.tasks)
        places = Counter(mistake.right_was for mistake in self.mistakes.elements() if mistake.right_was)
        # Every task's first comes before any task's second.
        examples = sorted((n, one[0], task, one[2]) for task, own in self.examples.items() for n, one in enumerate(own))
        return Cause(
            key=key,
            title=self._title(),
            episodes=episodes,
            tasks=len(self.tasks),
            alone=self.alone.total(),
            gain=sum(alone / graded[task] for task, alone in self.alone.items()) / len(graded),
            repaired=self.repaired,
            by_task=dict(sorted(self.tasks.items())),
            habitual=None if unknown else episodes >= _HABITUAL * attempts,
            right_was=dict(places.most_common()),
            examples=tuple(example for *_, example in examples[:_EXAMPLES]),
            by_model=wording,
        )

    def _title(self) -> str:
        exact = {mistake.exact for mistake in self.mistakes}
        title = (exact.pop() if len(exact) == 1 else "") or next(iter(self.mistakes)).title
        tools = [f"`{tool}`" for tool in sorted({mistake.tool for mistake in self.mistakes if mistake.tool})]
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


def read_causes(store: Store) -> Causes:
    graded, failed = Counter[str](), Counter[str]()
    for task, _agent, outcome, number in store.counts():
        if outcome != "error":
            graded[task] += number
            failed[task] += number * (outcome == "fail")
    tallies, explained, repaired = defaultdict[str, _CauseTally](_CauseTally), 0, 0
    never_passed, unexplained = defaultdict[str, list[Explained]](list), failed.copy()
    for found in store.explained():
        explained += 1
        unexplained[found.task] -= 1
        repaired += bool(found.edits)
        for mistake in found.mistakes:
            tallies[mistake.cause].add(found, mistake)
        if failed[found.task] == graded[found.task]:
            never_passed[found.task].append(found.model_copy(update={"calls": ()}))
    wordings, passes = store.wordings(), graded.total() > failed.total()
    causes = [tally.cause(key, graded, unexplained, wordings.get(key)) for key, tally in tallies.items()]
    return Causes(
        failed=failed.total(),
        explained=explained,
        repaired=repaired,
        causes=tuple(sorted(causes, key=lambda cause: (-cause.episodes, -cause.gain, cause.key))),
        suspects=tuple(
            SuspectTask(task=entry.id, reason=reason)
            for entry in store.manifest.tasks
            for reason in _doubts(never_passed.get(entry.id, ()), graded[entry.id], passes)
        ),
    )


def _doubts(failures: Sequence[Explained], attempts: int, passes_others: bool) -> Iterator[str]:
    """An agent that passes nothing leaves the same things undone in every task, which says nothing of the task."""
    values = [value for found in failures for edit in found.edits for value in edit.values]
    places = [(value, value.right_from.place) for value in values if value.right_from]
    in_reach = [value.right for value, place in places if place not in ("nowhere", "unseen")]
    hidden = next((value for value, place in places if place == "nowhere" and value.right not in in_reach), None)
    cut_off = any(_CUT_OFF.match(mistake.cause) for found in failures for mistake in found.mistakes)
    if hidden:
        needed = f"`{hidden.name}` must be {shorten(repr(hidden.right), 80)}"
        yield f"{needed}, which appears nowhere that the agent could see"
    elif len(failures) == attempts > 1 and len({*map(_signature, failures)}) == 1 and failures[0].edits and not cut_off:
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
