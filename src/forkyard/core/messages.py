"""What goes to a model and what comes back."""

import json
from collections.abc import Sequence
from typing import Any, Literal, Self
from zlib import crc32

from forkyard.core.records import Record, rare
from forkyard.core.schemas import parse_json
from forkyard.core.text import encodable, shorten


class ToolSpec(Record):
    name: str
    description: str = ""
    parameters: dict[str, Any]

    def to_chat(self) -> dict[str, Any]:
        """The tool in Chat Completions form."""
        return {"type": "function", "function": self.model_dump()}


class Malformed(Record):
    """What a model wrote in place of a readable call, and what is wrong with it."""

    text: str
    cause: str


class ToolCall(Record):
    kind: Literal["call"] = "call"
    name: str
    arguments: dict[str, Any] = {}
    id: str = ""
    malformed: Malformed | None = None
    by_user: bool = rare(False)  # the simulated user made it, with a tool of their own
    # The runner fills in the rest of the reply, for worlds whose rules look at a reply as a whole.
    aside: str = ""  # the reply's text, on its first call only
    among: tuple[str, ...] = ()  # the names of all its calls, if it has several
    position: int = 0  # of this call among them

    @classmethod
    def from_json(cls, name: str, arguments: str, id: str = "") -> Self:
        """A call whose arguments a model wrote as JSON. Unreadable ones are the agent's mistake, not an exception."""
        name, arguments = encodable(name), encodable(arguments)
        try:
            value = parse_json(arguments.strip() or "{}")
            if not isinstance(value, dict):
                raise ValueError("they are not an object")
        except ValueError as error:
            cause = f"the arguments {shorten(arguments)} are not a valid JSON object: {error}"
            return cls(name=name, id=id, malformed=Malformed(text=arguments, cause=cause))
        return cls(name=name, arguments=value, id=id)

    def to_chat(self) -> dict[str, Any]:
        arguments = self.malformed.text if self.malformed else json.dumps(self.arguments, ensure_ascii=False)
        return {"id": self.id, "type": "function", "function": {"name": self.name, "arguments": arguments}}


class Tokens(Record):
    """The exact ids behind one reply.

    When `extends` is set, `prompt` holds only what follows the previous reply's ids, so that an episode's size
    grows linearly. `context` is a hash of the conversation up to and including this reply, which shows whether a
    later request still starts with it.
    """

    prompt: tuple[int, ...]
    sampled: tuple[int, ...]
    logprobs: tuple[float, ...]
    extends: bool
    context: str
    temperature: float
    top_p: float
    top_k: int | None = None
    images: tuple[str, ...] = ()  # those that `prompt` has ids for
    tempered: bool = True  # the log-probabilities are those after the temperature; none has seen top-k or top-p


class ProviderPart(Record):
    kind: Literal["thinking", "text", "call"]
    text: str | None = None  # None for text that is the message's whole content
    id: str | None = None
    call_id: str | None = None
    signature: str | None = None
    details: dict[str, Any] | None = None


class PromptSize(Record):
    words: int
    images: int
    tokens: int  # as the server counted them


class ProviderReply(Record):
    """A reply's parts in their order, with all that the provider sent for its own use and wants back."""

    provider: str
    model: str | None = None
    id: str | None = None
    details: dict[str, Any] | None = None
    parts: tuple[ProviderPart, ...]
    read_as: str = ""  # the message's fingerprint, which shows whether it was edited since
    prompt: PromptSize | None = None


class Message(Record):
    role: Literal["system", "user", "assistant", "tool"]
    content: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""
    rejected: bool = False
    images: tuple[str, ...] = ()  # addresses, most often data: ones
    reasoning: str = ""
    signed: tuple[dict[str, Any], ...] = ()  # Anthropic's thinking blocks, in runs stored with no `provider_reply`
    provider_reply: ProviderReply | None = None
    tokens: Tokens | None = None
    examples: tuple["Message", ...] = ()  # of a system message: turns for a model that has no tool calls of its own

    @property
    def fingerprint(self) -> str:
        return f"{crc32(ascii([self.content, *(call.id for call in self.tool_calls)]).encode()):x}"

    def to_chat(self) -> dict[str, Any]:
        """The message in Chat Completions form."""
        chat: dict[str, Any] = {"role": self.role, "content": self.content}
        if self.tool_calls:
            chat |= {"content": self.content or None, "tool_calls": [call.to_chat() for call in self.tool_calls]}
        if self.images:
            shown = [{"type": "image_url", "image_url": {"url": url}} for url in self.images]
            chat["content"] = [*([{"type": "text", "text": self.content}] if self.content else []), *shown]
        if self.role == "tool":
            chat["tool_call_id"] = self.tool_call_id
        if self.reasoning:
            chat["reasoning_content"] = self.reasoning
        return chat


def latest_images(messages: Sequence[Message], keep: int | None) -> Sequence[Message]:
    """The conversation without all but its last `keep` images."""
    if keep is None:
        return messages
    shown = []
    for message in reversed(messages):
        over = len(message.images) - keep
        if over > 0:
            message = message.model_copy(update={"images": message.images[over:]})
        keep -= len(message.images)
        shown.append(message)
    return shown[::-1]


class Usage(Record):
    """Token counts. `input` includes what was read from a prompt cache or written to it, and `output` the thinking."""

    input: int = 0
    output: int = 0
    cached: int = 0
    cache_written: int = 0
    # At the listed price, if there is one. It is summed request by request, since a long prompt may have its own rate.
    dollars: float | None = None

    def __add__(self, other: "Usage") -> "Usage":
        costs = [part.dollars for part in (self, other) if part.input or part.output or part.dollars is not None]
        known = [cost for cost in costs if cost is not None]
        return Usage(
            input=self.input + other.input,
            output=self.output + other.output,
            cached=self.cached + other.cached,
            cache_written=self.cache_written + other.cache_written,
            dollars=sum(known) if known and len(known) == len(costs) else None,
        )


class Completion(Record):
    message: Message
    usage: Usage = Usage()
    truncated: bool = False  # the reply hit the limit on output tokens
    refusal: str | None = None  # the provider's name for it, if the model or a filter refused to answer
