"""Compatible servers disagree on what a request may hold. Each gets the plain form, until it says what it wants."""

import re
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from forkyard.core.records import digest

Body = dict[str, Any]
Repair = Callable[[Body], None]


def _answer_results(body: Body) -> None:
    """Mistral takes no user's message straight after a tool's result."""
    messages = body["messages"][:1]
    for previous, message in pairwise(body["messages"]):
        if (previous["role"], message["role"]) == ("tool", "user"):
            messages.append({"role": "assistant", "content": "OK."})
        messages.append(message)
    body["messages"] = messages


def _shorten_ids(body: Body) -> None:
    """Mistral takes only ids of nine letters and digits, as its own are."""

    def short(id: str) -> str:
        return id if re.fullmatch(r"[A-Za-z0-9]{9}", id) else digest(id)[:9]

    for message in body["messages"]:
        if "tool_call_id" in message:
            message["tool_call_id"] = short(message["tool_call_id"])
        for call in message.get("tool_calls", ()):
            call["id"] = short(call["id"])


def _pad_reasoning(body: Body) -> None:
    """DeepSeek wants the field on every reply, those that it did not write too."""
    for message in body["messages"]:
        if message["role"] == "assistant":
            message.setdefault("reasoning_content", "")


def _drop_reasoning(body: Body) -> None:
    for message in body["messages"]:
        message.pop("reasoning_content", None)
        message.pop("reasoning", None)


def _sign_calls(body: Body) -> None:
    """Gemini wants a signature on each reply's first call, and has a stand-in for calls that it did not write."""
    for message in body["messages"]:
        for call in message.get("tool_calls", ())[:1]:
            call.setdefault("extra_content", {"google": {"thought_signature": "skip_thought_signature_validator"}})


def _rename_limit(body: Body) -> None:
    """OpenAI's newer models refuse `max_tokens`, and some other servers know nothing else."""
    if "max_tokens" in body:
        body["max_completion_tokens"] = body.pop("max_tokens")


_BY_COMPLAINT: dict[str, Repair] = {
    r"role \W*user\W* after role \W*tool": _answer_results,
    r"Tool call id .* a length of 9": _shorten_ids,
    r"reasoning_content.{0,60}(must be passed back|is missing|required)|Missing \W*reasoning_content": _pad_reasoning,
    r"reasoning(_content)?\W+ is unsupported|(extra_forbidden|Unknown name).{0,120}reasoning": _drop_reasoning,
    r"missing a \W?thought_signature": _sign_calls,
    r"Use \W*max_completion_tokens": _rename_limit,
}


def repairs_for(complaint: str) -> list[Repair]:
    return [repair for pattern, repair in _BY_COMPLAINT.items() if re.search(pattern, complaint)]
