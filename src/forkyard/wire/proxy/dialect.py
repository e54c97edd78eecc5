"""What the three APIs have in common, once they are read."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from forkyard.core.messages import Completion, Message, ToolSpec
from forkyard.core.text import encodable, shorten

Json = dict[str, Any]
# Any other setting is reported: the run's own decide how the model samples, and not every model takes a forced format.
_HANDLED = {"model", "tools", "stream", "stream_options"}
_HARMLESS = {
    *("user", "metadata", "client_metadata", "safety_identifier", "store", "service_tier"),
    *("prompt_cache_key", "prompt_cache_retention", "cache_control", "reasoning.summary"),
}
_AS_IT_IS: dict[str, tuple[Any, ...]] = {  # values that ask for what happens anyway
    "n": (1,),
    "tool_choice": ("auto", {"type": "auto"}),
    "parallel_tool_calls": (True,),
    "response_format": ({"type": "text"},),
    "text.format": ({"type": "text"},),
    "include": (["reasoning.encrypted_content"],),
    "truncation": ("disabled",),
    "background": (False,),
    "logprobs": (False,),
}
_GROUPS = ("text", "reasoning", "output_config")
_STORED = ("previous_response_id", "conversation")


def _settings(body: Json) -> Iterator[tuple[str, Any]]:
    for key, value in body.items():
        if key in _GROUPS and isinstance(value, dict):
            yield from ((f"{key}.{inner}", item) for inner, item in value.items())
        else:
            yield key, value


@dataclass
class ProxyRequest:
    """A request in any of the APIs, read into messages and tools. `left_out` names what could not be passed on."""

    body: Json
    keys: tuple[str, ...]  # those of the body that its dialect reads
    messages: list[Message] = field(default_factory=list)
    tools: list[ToolSpec] = field(default_factory=list)
    left_out: set[str] = field(default_factory=set)
    origins: dict[str, Json] = field(default_factory=dict)  # of a tool that had to be made a plain function

    def __post_init__(self) -> None:
        if self.body.get("n") not in (None, 1) or any(map(self.body.get, _STORED)):
            raise ValueError(f"n, {' and '.join(_STORED)} are not supported: ask for one reply, with the whole history")
        known = {*self.keys, *_HANDLED, *_HARMLESS}
        for name, value in _settings(self.body):
            if name not in known and value not in (None, [], {}, *_AS_IT_IS.get(name, ())):
                self.left_out.add(f"the setting {shorten(encodable(name))}")

    def add(self, role: str, content: Any = None, **fields: Any) -> None:
        """Instructions that come late are the user's words, since many templates and APIs take them only first."""
        text, images = self.read(content)
        if role in ("system", "developer"):
            role = "system" if all(message.role == "system" for message in self.messages) else "user"
        message = Message.model_validate({"role": role, "content": text, "images": images, **fields})
        if role == "assistant" and self.messages and self.messages[-1].role == role:
            last = self.messages[-1]
            joined = {
                name: getattr(last, name) + getattr(message, name) for name in ("content", "reasoning", "tool_calls")
            }
            self.messages[-1] = last.model_copy(update=joined)
        else:
            self.messages.append(message)

    def offer(self, name: str, tool: Mapping[str, Any], parameters: Json | None) -> None:
        if tool.get("strict"):
            self.left_out.add("the setting strict of a tool")
        schema = parameters or {"type": "object", "properties": {}}
        self.tools.append(ToolSpec(name=name, description=encodable(tool.get("description") or ""), parameters=schema))

    def offer_custom(self, name: str, tool: Mapping[str, Any]) -> None:
        """A tool that takes free text becomes a function of one string."""
        shape = tool.get("format") or {}
        grammar = shape.get("grammar", shape).get("definition")
        text = {"type": "string", "description": f"Text in this grammar:\n{grammar}" if grammar else "Plain text."}
        self.offer(name, tool, {"type": "object", "properties": {"input": text}, "required": ["input"]})
        self.origins[name] = self.origins.get(name, {}) | {"custom": True}

    def read(self, content: Any) -> tuple[str, list[str]]:
        texts, images = [], []
        for part in [{"type": "text", "text": content}] if isinstance(content, str) else content or ():
            match part:
                case {"text": str(text)} | {"refusal": str(text)}:
                    texts.append(text)
                case {"image_url": {"url": str(url)} | str(url)} | {"type": "image", "source": {"url": str(url)}}:
                    images.append(url)
                case {"type": "image", "source": {"media_type": kind, "data": data}}:
                    images.append(f"data:{kind};base64,{data}")
                case _:
                    self.left_out.add(f"content of type {part['type']}")
        return encodable("\n".join(texts)), images


class Dialect(NamedTuple):
    read: Callable[[Json], ProxyRequest]
    write: Callable[[ProxyRequest, Completion, str], Json]  # with an id for the reply
    stream: Callable[[ProxyRequest, Json], Iterable[Json | str]]  # the written reply, as events
