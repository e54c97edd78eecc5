"""Requests that a user might make, from the tools alone or from real conversations."""

import json
import random
import re
from collections.abc import Sequence
from pathlib import Path

from forkyard import prompts
from forkyard.core.errors import BadInput
from forkyard.core.tasks import Task
from forkyard.core.text import shorten
from forkyard.experiment.designer import Designer
from forkyard.files.records import json_records
from forkyard.rollout.schedule import each

_AT_ONCE, _SHOWN, _EXAMPLES = 10, 40, 5
_ROLES = ("system", "developer", "user", "assistant", "tool", "function")


def read_conversations(path: Path) -> list[str]:
    """What the users and the assistant said in each, as JSON lines."""
    found = []
    for place, record in json_records(path, lone=True):
        messages = record.get("messages")
        if not isinstance(messages, list) or not all(isinstance(message, dict) for message in messages):
            raise BadInput(f"{place}: expected `messages`, a conversation in Chat Completions form")
        odd = [message.get("role") for message in messages if message.get("role") not in _ROLES]
        if odd:
            raise BadInput(f"{place}: a message has the role {odd[0]!r}; the roles are {', '.join(_ROLES)}")
        said = [(m["role"], _text(m.get("content"))) for m in messages if m["role"] in ("user", "assistant")]
        if not any(role == "user" and text for role, text in said):
            raise BadInput(f"{place}: the user says nothing")
        lines = [json.dumps({role: shorten(text, 2000)}, ensure_ascii=False) for role, text in said if text]
        found.append("\n".join(lines[:_SHOWN]))
    if not found:
        raise BadInput(f"{path}: there are no conversations")
    return found


def _text(content: object) -> str:
    if isinstance(content, list):
        return "\n".join(str(part.get("text", "")) for part in content if isinstance(part, dict)).strip()
    return str(content or "").strip()


async def from_tools(designer: Designer, world: str, examples: Sequence[Task], count: int) -> list[str]:
    """It asks twice as often as should be needed, at most."""
    ideas, known = list[str](), {task.query.casefold() for task in examples}
    for turn in range(2 * -(-count // _AT_ONCE) + 1):
        shown = [task.query for task in random.Random(turn).sample(examples, min(len(examples), _EXAMPLES))]
        taken = "\n".join(f"- {' '.join(idea.split())}" for idea in [*shown, *ideas[-_SHOWN:]])
        asked = prompts.render("synthesize_ideas", world=world, taken=taken, count=str(min(count, _AT_ONCE)))
        for idea in _listed(await designer.dialogue(asked).text()):
            if idea.casefold() not in known:
                ideas.append(idea)
            known.add(idea.casefold())
        if len(ideas) >= count:
            break
    return ideas[:count]


async def from_conversations(designer: Designer, world: str, conversations: Sequence[str], at_once: int) -> list[str]:
    found: dict[str, list[str]] = {conversation: [] for conversation in conversations}

    async def one(conversation: str) -> None:
        asked = prompts.render("synthesize_conversation", world=world, conversation=conversation)
        found[conversation] = _listed(await designer.dialogue(asked).text())[:1]

    await each(list(found), one, at_once)
    return list(dict.fromkeys(idea for ideas in found.values() for idea in ideas))


def _listed(reply: str) -> list[str]:
    return [item.strip('" ') for item in re.findall(r"^\s*(?:[-*]|\d+[.)]) +(.*\S)", reply, re.MULTILINE)]
