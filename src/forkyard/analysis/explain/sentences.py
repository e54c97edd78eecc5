"""An edit in words."""

import json
from typing import Any

from forkyard.analysis.explain.tracing import PlacedEdit
from forkyard.core.explanations import Edit, RepairedCall, TracedValue, ValueSource
from forkyard.core.messages import ToolCall
from forkyard.core.text import shorten


def sentence(edit: Edit, placed: PlacedEdit) -> str:
    call = placed.ran.action if edit.kind == "add" and placed.ran else placed.made
    named = _call(call) if isinstance(call, ToolCall) else f"`{edit.tool}`"
    values = " ".join(_value(value, edit) for value in edit.values[: 1 if edit.kind == "add" else None])
    match edit.kind:
        case "drop":
            return f"Drop {named}."
        case "move":
            assert placed.first.index is not None and placed.first.place is not None
            return f"Make {named} {'earlier' if placed.first.place <= placed.first.index else 'later'}."
        case "add":
            return f"Add {named}. {values}".strip()
        case "say":
            return f"Tell the user {_spelt(edit.fact)}. {values}".strip() if edit.fact else "End the conversation."
        case "change":
            return f"In `{edit.tool}`, {values}" if values else f"Change the call of `{edit.tool}`."


def _value(value: TracedValue, edit: Edit) -> str:
    right = f"{_spelt(value.right)}{_from(value.right_from, ', ')}"
    if edit.kind == "say":
        return f"It was{_from(value.right_from, ' ')}."
    if edit.kind == "add":
        return f"Its `{value.name}` is {right}."
    wrong = "left out" if value.wrong is None else f"{_spelt(value.wrong)}{_from(value.wrong_from, ', ')}"
    return f"`{value.name}` was {wrong}; it should be {'left out' if value.right is None else right}."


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
        "lookup": f"in the result of {call}, which the agent had not made",
        "computed": "to be worked out",
        "unseen": "in nothing that the agent had read",
        "nowhere": "in nothing that the agent read or could look up",
    }
    return lead + places[source.place]


def _call(call: ToolCall | RepairedCall) -> str:
    arguments = ", ".join(f"{name}={_spelt(value)}" for name, value in call.arguments.items())
    return f"`{call.name if isinstance(call, ToolCall) else call.tool}({shorten(arguments, 120)})`"


def _spelt(value: Any) -> str:
    return shorten(json.dumps(value, ensure_ascii=False), 80)
