"""Reading other people's trajectories: Chat Completions conversations, or ATIF."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ValidationError

from forkyard.core.errors import BadInput
from forkyard.core.messages import Message, ToolCall, ToolSpec
from forkyard.core.records import explain
from forkyard.files.reading import MAX_DATA_BYTES
from forkyard.files.records import json_records
from forkyard.rollout.atif import failed, to_chats


class Conversation(NamedTuple):
    place: str  # for error messages
    messages: list[Message]
    tools: tuple[ToolSpec, ...]
    taught: list[bool]  # for each message, whether the model learns to say it
    task: str | None = None


class _Function(BaseModel):
    name: str
    arguments: str | dict[str, Any] | None = None
    description: str | None = None
    parameters: dict[str, Any] | None = None


class _Wrapped(BaseModel):
    id: str | None = None
    function: _Function


class _Part(BaseModel):
    type: Literal["text", "image_url"]
    text: str = ""
    image_url: dict[str, str] = {}


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[_Part] | None = None
    tool_calls: list[_Wrapped] | None = None
    tool_call_id: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    refusal: str | None = None
    weight: Literal[0, 1] | None = None
    function_call: None = None  # the old form is refused, not skipped

    def read(self) -> Message:
        calls = []
        for call in self.tool_calls or ():
            given = call.function.arguments or {}
            text = given if isinstance(given, str) else json.dumps(given)
            calls.append(ToolCall.from_json(call.function.name, text, call.id or ""))
        content = self.content or self.refusal or ""
        parts = [_Part(type="text", text=content)] if isinstance(content, str) else content
        return Message(
            role="system" if self.role == "developer" else self.role,
            content="\n".join(part.text for part in parts if part.type == "text"),
            images=tuple(part.image_url.get("url", "") for part in parts if part.image_url),
            tool_calls=tuple(calls),
            tool_call_id=self.tool_call_id or "",
            reasoning=self.reasoning_content or self.reasoning or "",
        )


class _Line(BaseModel):
    messages: list[_Message]
    tools: list[_Wrapped] | None = None
    task: Any = None
    outcome: Any = None
    trainable: Any = None


def _chats(path: Path, left_out: Counter[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    for place, record in json_records(path, MAX_DATA_BYTES, lone=True):
        if "messages" in record or "steps" not in record:
            yield place, record
            continue
        try:
            chats = [] if failed(record) else to_chats(record)
        except (LookupError, TypeError, AttributeError) as error:
            raise BadInput(f"{place}: not an ATIF trajectory: {error!r}") from None
        if not chats:
            left_out["not_passing"] += 1
        for chat in chats:
            if any(message.get("weight") for message in chat["messages"]):
                yield place, chat
            else:
                left_out["empty_branches"] += 1


def read_conversations(path: Path, left_out: Counter[str] | None = None) -> Iterator[Conversation]:
    """Trajectories that failed, and branches with no reply to learn, are counted in `left_out`."""
    for place, record in _chats(path, Counter() if left_out is None else left_out):
        try:
            line = _Line.model_validate(record)
        except ValidationError as error:
            raise BadInput(f"{place}: not a Chat Completions conversation: {explain(error)}") from None
        if line.outcome in ("fail", "error"):
            raise BadInput(f"{place}: this attempt did not pass; `forkyard export --format sft` gives those that did")
        if line.trainable is False:
            raise BadInput(f"{place}: this pass cannot be trusted; `forkyard export --format sft` leaves it out")
        taught = [message.role == "assistant" and message.weight != 0 for message in line.messages]
        if not any(taught):
            raise BadInput(f"{place}: there is no assistant message to learn from")
        if next(message.role for message in line.messages if message.role not in ("system", "developer")) != "user":
            raise BadInput(f"{place}: the first message after the instructions must be the user's")
        messages = [message.read() for message in line.messages]
        for number, message in enumerate(messages, 1):
            if not taught[number - 1]:
                continue
            if not (message.content or message.tool_calls) or any(call.malformed for call in message.tool_calls):
                raise BadInput(f'{place}: message {number} is empty or has an unreadable call; give it "weight": 0')
        tools = [
            ToolSpec(name=f.name, description=f.description or "", parameters=f.parameters or {"type": "object"})
            for f in (tool.function for tool in line.tools or ())
        ]
        task = line.task if isinstance(line.task, str) else None
        yield Conversation(place, messages, tuple(tools), taught, task)
