"""Pairing an episode's calls with those of a reference that passes, and the edits that would make them alike."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from forkyard.analysis.explain.edits import ABSENT, AtomicEdit, CandidateRepair, closing_index
from forkyard.core.episodes import Exchange, Reply, Verdict
from forkyard.core.messages import ToolCall
from forkyard.core.tasks import Task
from forkyard.rollout.edited import Move
from forkyard.rollout.keys import KeyMap, leaves, new_keys
from forkyard.worlds.words.facts import mentions


def conduct_edits(moves: Sequence[Move], task: Task, verdict: Verdict) -> list[AtomicEdit]:
    """Those that need no reference: forbidden calls go, missing facts are said, and a cut-off episode gets an end."""
    end = closing_index(moves)
    edits = [AtomicEdit("drop", index) for index, call in calls_in(moves) if call.name in task.never]
    facts = dict.fromkeys(check.subject for check in verdict.checks if check.kind == "says" and not check.passed)
    edits += [AtomicEdit("say", place=end, order=order, name=fact) for order, fact in enumerate(facts)]
    if end == len(moves) or any(edit.index == end for edit in edits):
        edits.append(AtomicEdit("say", place=end, order=len(facts)))
    return edits


def calls_in(moves: Sequence[Move]) -> Iterator[tuple[int, ToolCall]]:
    return ((index, move.action) for index, move in enumerate(moves) if isinstance(move.action, ToolCall))


class CallAlignment:
    """`reference` has replies only where they end the turns of a scripted conversation."""

    def __init__(self, moves: Sequence[Move], reference: Sequence[Exchange], task: Task, verdict: Verdict) -> None:
        self._moves, self._reference, self._task = moves, reference, task
        self._conduct = conduct_edits(moves, task, verdict)
        self._end = closing_index(moves)
        self._pairs = self._pair()  # the index of a move, by that of its counterpart
        self._keys = KeyMap()
        for exchange in reference:
            self._keys.learn(exchange, exchange)
        recorded = [move.recorded for move in moves if move.recorded]
        self._writers = {e.action.name for e in [*reference, *recorded] if isinstance(e.action, ToolCall) and e.changes}
        if not self._writers:  # the world may not report its rows
            self._writers = {e.action.name for e in reference if isinstance(e.action, ToolCall)}
            self._keys.renamed = {key: key for keys in new_keys(reference) for key in keys}

    def candidates(self) -> Iterator[CandidateRepair]:
        """From the one that keeps most of the agent's path to the one that keeps only its words."""
        counterparts = {index: self._reference[number] for number, index in self._pairs.items()}
        needed = {*self._writers, *self._task.before.values()}
        spare = [(i, call) for i, call in calls_in(self._moves) if i not in counterparts and i != self._end]
        writes = [AtomicEdit("drop", i) for i, call in spare if self._wrote(self._moves[i], call)]
        tries = [AtomicEdit("drop", i) for i, call in spare if call.name in {*self._writers, *self._task.before}]
        first = [*self._conduct, *writes, *self._edits(lambda call: call.name in needed)]
        second = [*self._conduct, *writes, *tries, *self._edits(lambda call: True)]
        third = [*second, *(AtomicEdit("drop", index) for index, _ in spare if not self._gave_a_fact(index))]
        last = [*second, *(AtomicEdit("drop", index) for index, _ in spare)]
        for edits in (first, second, third, last):
            unique = dict.fromkeys(edits)
            yield CandidateRepair(
                [edit if edit in first else replace(edit, likely=False) for edit in unique], counterparts
            )

    def _wrote(self, move: Move, call: ToolCall) -> bool:
        recorded = move.recorded
        if recorded is None or recorded.changes:
            return recorded is not None
        return call.name in self._writers and not recorded.observation.rejected

    def _gave_a_fact(self, index: int) -> bool:
        recorded = self._moves[index].recorded
        return bool(recorded and any(mentions(recorded.observation.text, fact) for fact in self._task.says))

    def _pair(self) -> dict[int, int]:
        """The likest calls first, and of equals the earliest. Replies are paired in order."""
        scored = [
            (-_likeness(self._moves[index], call, wanted.action), number, index)
            for number, wanted in enumerate(self._reference)
            for index, call in calls_in(self._moves)
            if isinstance(wanted.action, ToolCall) and wanted.action.name == call.name and self._moves[index].runs
        ]
        pairs: dict[int, int] = {}
        for _, number, index in sorted(scored):
            if number not in pairs and index not in pairs.values():
                pairs[number] = index
        turns = (number for number, wanted in enumerate(self._reference) if isinstance(wanted.action, Reply))
        replies = (index for index, move in enumerate(self._moves) if isinstance(move.action, Reply))
        return dict(sorted((pairs | dict(zip(turns, replies, strict=False))).items()))

    def _edits(self, matters: Callable[[ToolCall], bool]) -> Iterator[AtomicEdit]:
        wanted = {n: e.action for n, e in enumerate(self._reference) if isinstance(e.action, ToolCall)}
        anchors = self._in_order([n for n in self._pairs if n not in wanted or matters(wanted[n])])
        for number, call in wanted.items():
            if not matters(call):
                continue
            place = min([self._end, *(self._pairs[later] for later in anchors if later > number)])
            index = self._pairs.get(number)
            if index is None:
                yield AtomicEdit("add", place=place, order=number, value=self._reference[number])
                continue
            if number not in anchors:
                yield AtomicEdit("move", index, place, order=number)
            yield from self._changes(index, call)

    def _changes(self, index: int, wanted: ToolCall) -> Iterator[AtomicEdit]:
        """Equal keys may stand for different rows in the two recordings."""
        made = self._moves[index].action
        assert isinstance(made, ToolCall)
        for name in wanted.arguments | made.arguments:
            value = wanted.arguments.get(name, ABSENT)
            differs = repr(made.arguments.get(name, ABSENT)) != repr(value)
            if differs or any(self._keys.holds_key(leaf, field) for _, field, leaf in leaves(value, name, name)):
                yield AtomicEdit("change", index, name=name, value=value, likely=differs)
        if made.malformed and not wanted.arguments:
            yield AtomicEdit("change", index, value=ABSENT)

    def _in_order(self, numbers: Sequence[int]) -> list[int]:
        """The most of these pairs that the two have in the same order. A reply outweighs all calls."""
        best: list[tuple[int, list[int]]] = []
        for number in numbers:
            earlier = (run for run in best if self._pairs[run[1][-1]] < self._pairs[number])
            weight, chain = max(earlier, key=lambda run: run[0], default=(0, []))
            own = len(numbers) if isinstance(self._reference[number].action, Reply) else 1
            best.append((weight + own, [*chain, number]))
        return max(best, key=lambda run: run[0], default=(0, []))[1]


def _likeness(move: Move, made: ToolCall, wanted: ToolCall) -> float:
    """The share of arguments that agree, in whole or in part. A call that the world took has a head start."""
    shares = []
    for name in made.arguments | wanted.arguments:
        ours, theirs = ({(p, str(v)) for p, _, v in leaves(call.arguments.get(name))} for call in (made, wanted))
        shares.append(len(ours & theirs) / len(theirs) if theirs else float(not ours))
    accepted = bool(move.recorded and not move.recorded.observation.rejected)
    same = made.arguments == wanted.arguments
    return (sum(shares) / len(shares) if shares else 1) + 0.6 * accepted + 0.01 * same
