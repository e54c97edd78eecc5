"""The smallest units of a repair, and what a set of them makes of an episode's moves."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from forkyard.core.episodes import Exchange, Reply
from forkyard.core.explanations import EditKind
from forkyard.core.messages import ToolCall
from forkyard.rollout.edited import Move

ABSENT: Any = object()  # as an argument's right value: it is to be left out


@dataclass(frozen=True)
class AtomicEdit:
    """A change is of one argument, so that a search can tell which ones matter."""

    kind: EditKind
    index: int | None = None  # of the move that it drops, changes or moves
    place: int | None = None  # the index of the move before which its action goes
    order: int = 0  # among those that go to one place
    name: str = ""  # the argument that it changes, or the fact that it says
    value: Any = field(default=None, compare=False)  # that argument's, or the exchange whose call it adds
    likely: bool = field(default=True, compare=False)  # to be needed

    @property
    def first(self) -> int:
        """The index of the first move that it affects."""
        return min(index for index in (self.index, self.place) if index is not None)


class CandidateRepair(NamedTuple):
    edits: Sequence[AtomicEdit]
    counterparts: Mapping[int, Exchange] = {}  # of the agent's moves, by index
    follows_keys: bool = True  # or else the agent's arguments stay as it typed them


def closing_index(moves: Sequence[Move]) -> int:
    """That of the move with which the episode came to a proper end, or one past the last if it was cut off."""
    for index in reversed(range(len(moves))):
        move = moves[index]
        if not (isinstance(move.action, ToolCall) and move.action.by_user):
            seen = move.shown or (move.recorded and move.recorded.observation)
            return index if seen and seen.ended_by in ("agent", "user", "world") else len(moves)
    return 0


def turn_at(moves: Sequence[Move], index: int) -> int:
    return moves[index].turn if index < len(moves) else moves[-1].turn + 1 if moves else 0


def apply(moves: Sequence[Move], edits: Collection[AtomicEdit], candidate: CandidateRepair) -> list[Move]:
    edited = [
        replace(move, counterpart=candidate.counterparts.get(index), follows_keys=candidate.follows_keys)
        for index, move in enumerate(moves)
    ]
    for edit in edits:
        if edit.kind == "change" and edit.index is not None:
            edited[edit.index] = _changed(edited[edit.index], edit)
    gone = {edit.index for edit in edits if edit.kind in ("drop", "move")}
    inserted = defaultdict[int, list[Move]](list)
    for edit in sorted(edits, key=lambda edit: edit.order):
        if edit.kind in ("add", "move") and edit.place is not None:
            move = _added(edit.value) if edit.index is None else edited[edit.index]
            inserted[edit.place].append(replace(move, turn=turn_at(moves, edit.place), inserted=True))
    said = sorted((edit for edit in edits if edit.kind == "say"), key=lambda edit: edit.order)
    if said:
        end, facts = said[0].first, tuple(edit.name for edit in said if edit.name)
        if end < len(moves) and isinstance(moves[end].action, Reply):
            edited[end] = replace(edited[end], facts=facts)
        else:
            inserted[end].append(Move(Reply(text=""), turn_at(moves, end), inserted=True, facts=facts))
    result = []
    for index, move in enumerate(edited):
        result += inserted[index] if index in gone else [*inserted[index], move]
    return result + inserted[len(moves)]


def _added(exchange: Exchange) -> Move:
    call = exchange.action
    assert isinstance(call, ToolCall)
    alone = ToolCall(name=call.name, arguments=call.arguments, by_user=call.by_user)
    return Move(alone, 0, counterpart=exchange, borrowed=frozenset(call.arguments))


def _changed(move: Move, edit: AtomicEdit) -> Move:
    assert isinstance(move.action, ToolCall)
    arguments = {name: v for name, v in (move.action.arguments | {edit.name: edit.value}).items() if v is not ABSENT}
    call = move.action.model_copy(update={"arguments": arguments, "malformed": None})
    return replace(move, action=call, borrowed=move.borrowed | {edit.name})


def size(edits: Collection[AtomicEdit]) -> tuple[int, int]:
    """By which repairs are ranked. Changes to one call count as one edit."""
    calls = {edit.index for edit in edits if edit.kind == "change"}
    return len(calls) + sum(edit.kind != "change" for edit in edits), len(edits)
