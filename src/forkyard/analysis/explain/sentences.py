"""An edit in words."""

import json
from typing import Any

from forkyard.analysis.explain.tracing import PlacedEdit
from forkyard.core.explanations import Edit, RepairedCall, TracedValue, ValueSource
from forkyard.core.messages import ToolCall
from forkyard.core.text import shorten
from forkyard.rollout.keys import leaves

_SHORT, _LONG = 120, 600  # characters for the arguments of a call: to recognise it, and to make it


def sentence(edit: Edit, placed: PlacedEdit) -> str:
    made, ran = placed.made, placed.ran and placed.ran.action
    call, length = (ran, _LONG) if edit.kind == "add" else (made, _SHORT)
    named = _call(call, length) if isinstance(call, ToolCall) else f"`{edit.tool}`"
    values = " ".join(_value(value, edit, placed) for value in edit.values[: 1 if edit.kind == "add" else None])
    match edit.kind:
        case "drop":
            return f"Drop {named}."
        case "move":
            assert placed.first.index is not None and placed.first.place is not None
            return f"Make {named} {'earlier' if placed.first.place <= placed.first.index else 'later'}."
        case "add":
            verb = "Have the user run" if placed.first.value.action.by_user else "Add"
            return f"{verb} {named}. {values}".strip()
        case "say":
            return f"Tell the user {_spelt(edit.fact)}. {values}".strip() if edit.fact else "End the conversation."
        case "change" if made and made.malformed and isinstance(ran, ToolCall):
            return f"Call {_call(ran, _LONG)}; the arguments {_spelt(made.malformed.text)} could not be read."
        case "change":
            return f"In `{edit.tool}`, {values}" if values else f"Change the call of `{edit.tool}`."


def _value(value: TracedValue, edit: Edit, placed: PlacedEdit) -> str:
    right = f"{_spelt(value.right)}{_from(value.right_from, ', ')}"
    if edit.kind == "say":
        return f"It was{_from(value.right_from, ' ')}."
    if edit.kind == "add":
        return f"Its `{value.name}` is {right}."
    wrong = f"{_spelt(value.wrong)}{_from(value.wrong_from, ', ')}"
    if value.wrong is None and not _has(placed.made, value.name):
        wrong = "left out"
    if value.right is None and not _has(placed.ran and placed.ran.action, value.name):
        right = "left out"
    return f"`{value.name}` was {wrong}; it should be {right}."


def _has(call: object, path: str) -> bool:
    return isinstance(call, ToolCall) and any(found == path for found, _, _ in leaves(call.arguments))


def _from(source: ValueSource | None, lead: str) -> str:
    if source is None:
        return ""
    at = "" if source.step is None else f" at step {source.step}"
    call = _call(source.call) if source.call else "a call"
    places = {
        "user": f"in the user's words{at}",
        "result": f"in the result of `{source.call.tool}`{at}" if source.call else "in a result",
        "instructions": "in the instructions or the tools' descriptions",
        "later": f"not given by the user until step {source.step}",
        "unasked": "known to the user, who never said it",
        "lookup": f"in the result of {call}, which the agent had not been given",
        "computed": "to be worked out",
        "unseen": "in nothing that the agent had read",
        "nowhere": "in nothing that the agent read or could look up",
    }
    return lead + places[source.place]


def _call(call: ToolCall | RepairedCall, length: int = _SHORT) -> str:
    arguments = ", ".join(f"{name}={_spelt(value, length * 2 // 3)}" for name, value in call.arguments.items())
    return f"`{call.name if isinstance(call, ToolCall) else call.tool}({shorten(arguments, length)})`"


def _spelt(value: Any, length: int = 80) -> str:
    return shorten(json.dumps(value, ensure_ascii=False), length)
