"""The earlier turns with which a test may begin."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from forkyard.core.errors import BadInput
from forkyard.core.messages import Message, ToolCall
from forkyard.files.reading import read_text
from forkyard.worlds.thinkingbox.formats import (
    HistoryFile,
    HistoryRange,
    Past,
    PastCall,
    PastCalls,
    PastResponse,
    PastText,
    load_yaml,
    validate,
)


def read_history(test_file: Path, wanted: HistoryRange | str) -> list[Past]:
    if isinstance(wanted, str):
        parts = wanted.rsplit(":", 2)
        if len(parts) != 3:
            raise BadInput(f"the history {wanted!r} should be GROUP:START:END")
        wanted = HistoryRange(key=parts[0], start=int(parts[1]) if parts[1].isdecimal() else parts[1], end=parts[2])
    path = test_file.with_suffix(".meta.yaml")
    match load_yaml(read_text(path), path):
        case {"$history": dict(groups)} if isinstance(groups.get(wanted.key), list):
            messages: list[Any] = groups[wanted.key]
        case _:
            raise BadInput(f"{path}: $history has no list called {wanted.key!r}")
    ids = [message.get("message_id") if isinstance(message, dict) else None for message in messages]
    for bound in (wanted.start, wanted.end):
        if bound and isinstance(bound, str) and bound not in ids:
            raise BadInput(f"{path}: {wanted.key} has no message with the id {bound!r}")
    start = wanted.start if isinstance(wanted.start, int) else ids.index(wanted.start) if wanted.start else 0
    end = ids.index(wanted.end) if wanted.end else len(messages)
    if not 0 <= start <= end - bool(wanted.end):
        raise BadInput(f"{path}: {wanted.key} has nothing from {wanted.start!r} to {wanted.end or 'the end'!r}")
    return validate(HistoryFile, {"messages": messages[start:end]}, f"{path}, {wanted.key}").messages


def calls_in(message: Past) -> Sequence[PastCall]:
    if isinstance(message, PastCalls):
        return message.tool_calls
    return [message] if isinstance(message, PastCall) else []


def as_messages(history: Sequence[Past]) -> Iterator[Message]:
    """What the model reads. A response without an id answers the oldest open call."""
    unanswered: list[str] = []
    for number, past in enumerate(history):
        if isinstance(past, PastText):
            if past.metadata.get("tag") != "think":
                yield Message(role=past.role, content=past.content)
        elif isinstance(past, PastResponse):
            id = past.id or next(iter(unanswered), "")
            unanswered = [other for other in unanswered if other != id]
            yield Message(role="tool", content=past.content, tool_call_id=id)
        else:
            calls = tuple(
                ToolCall(name=call.name, arguments=call.arguments, id=call.id or f"past_{number}_{position}")
                for position, call in enumerate(calls_in(past))
            )
            unanswered += [call.id for call in calls]
            yield Message(role="assistant", tool_calls=calls)
