"""A call without its values, such as `cancel(id={id})` or the command `take {a} from {b}`."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from forkyard.core.tasks import SolutionCall as Call
from forkyard.worlds.games.commands import ACT, split_command

Values = Mapping[str, Any]
SLOT = re.compile(r"\{([\w-]+)(?:\|(upper|lower|title|strip))?\}")
CHANGES: dict[str, Callable[[str], str]] = {
    "upper": str.upper,
    "lower": str.lower,
    "title": str.title,
    "strip": str.strip,
}


def _text_of(call: Call) -> str | None:
    text = call.arguments.get("command")
    return text if len(call.arguments) == 1 and isinstance(text, str) else None


def command_of(call: Call, any_tool: bool = False) -> str | None:
    """Its text, if it is a game's command. With `any_tool`, so is any call whose only argument is `command`."""
    return _text_of(call) if any_tool or call.tool == ACT.name else None


def is_worded(form: Call) -> bool:
    """Whether the form spells out a command, as `take {a}` does, and is not one slot for the whole of it."""
    return _text_of(form) not in (None, "{command}")


def split(call: Call, any_tool: bool = False) -> tuple[Call, dict[str, Any]]:
    """Its form and its values: the things that a command names, or else its arguments."""
    text = command_of(call, any_tool)
    if text is None:
        return Call(tool=call.tool, arguments={name: f"{{{name}}}" for name in sorted(call.arguments)}), call.arguments
    form, values = split_command(text)
    return Call(tool=call.tool, arguments={"command": form}), values


def slots(form: Call) -> list[str]:
    return [found[1] for value in form.arguments.values() if isinstance(value, str) for found in SLOT.finditer(value)]


def fill(form: Call, values: Values) -> Call:
    """A slot with no value becomes `<name>`."""

    def value_of(slot: re.Match[str]) -> Any:
        value = values.get(slot[1], f"<{slot[1]}>")
        return CHANGES[slot[2]](value) if slot[2] and slot[1] in values and isinstance(value, str) else value

    def filled(part: Any) -> Any:
        if not isinstance(part, str):
            return part
        whole = SLOT.fullmatch(part)
        return value_of(whole) if whole else SLOT.sub(lambda s: str(value_of(s)), part)

    return Call(tool=form.tool, arguments={name: filled(part) for name, part in form.arguments.items()})


def quoted(call: Call) -> str:
    """For the agent to read. Every value is in JSON, so that none reads as an instruction."""
    text = _text_of(call)
    if text is not None:
        return json.dumps(text, ensure_ascii=False)
    parts = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in call.arguments.items())
    return f"{call.tool}({', '.join(parts)})"


def named(form: Call) -> str:
    """Short, for a rule's statement or condition."""
    if is_worded(form):
        return quoted(fill(form, {}))
    plain = (
        name if value == f"{{{name}}}" else f"{name}={json.dumps(value)}" for name, value in form.arguments.items()
    )
    return f"{form.tool}({', '.join(plain)})"


def verb_for(call: Call) -> str:
    return "call" if _text_of(call) is None else "do"


def all_numbered(values: Values) -> bool:
    return all(str(value).rpartition(" ")[2].isdecimal() for value in values.values())
