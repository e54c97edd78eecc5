"""Calls that no attempt has made, guessed from the tools' parameters and the rows that are wanted."""

from collections.abc import Iterator, Sequence

from forkyard.analysis.explain.edits import AtomicEdit, CandidateRepair, closing_index
from forkyard.core.episodes import Difference, Exchange, Observation
from forkyard.core.messages import ToolCall, ToolSpec
from forkyard.rollout.edited import Move
from forkyard.rollout.keys import NAMES_A_KEY

_MOST_GUESSES = 6


def candidates(
    moves: Sequence[Move], differences: Sequence[Difference], tools: Sequence[ToolSpec], edits: Sequence[AtomicEdit]
) -> Iterator[CandidateRepair]:
    """`edits` drop or change the wrong writes. One call is added in place of them all, or else beside those edits."""
    drops = [*dict.fromkeys(AtomicEdit("drop", edit.index) if edit.kind == "change" else edit for edit in edits)]
    calls = _guesses(moves, differences, tools)[:_MOST_GUESSES]
    for others in (drops, edits):
        place = min((edit.first for edit in others if edit.kind == "drop"), default=closing_index(moves))
        for call in calls:
            added = AtomicEdit("add", place=place, value=Exchange(action=call, observation=Observation()))
            yield CandidateRepair([*others, added])


def _guesses(moves: Sequence[Move], differences: Sequence[Difference], tools: Sequence[ToolSpec]) -> list[ToolCall]:
    """For each row, first those that name the most of its wrong columns."""
    made = [(move.action.name, move.action.arguments) for move in moves if isinstance(move.action, ToolCall)]
    guesses = []
    for wanted in (difference for difference in differences if difference.kind != "extra"):
        calls = [call for tool in tools if (call := _aimed_at(wanted, tool))]
        guesses += sorted(calls, key=lambda call: -len(call.arguments.keys() & set(wanted.columns)))
    return [call for call in guesses if (call.name, call.arguments) not in made]


def _aimed_at(wanted: Difference, tool: ToolSpec) -> ToolCall | None:
    """None unless the row gives every argument that the tool requires, and at least one."""
    row, required = wanted.expected or wanted.actual or {}, tool.parameters.get("required", ())
    key = [value for value in wanted.key.values() if value is not None]
    arguments = {}
    for name in tool.parameters.get("properties", ()):
        if row.get(name) is not None and (name in required or name in wanted.columns or not wanted.columns):
            arguments[name] = row[name]
        elif name in required and NAMES_A_KEY.search(name) and len(key) == 1:
            arguments[name] = key[0]
    return ToolCall(name=tool.name, arguments=arguments) if arguments and arguments.keys() >= set(required) else None
