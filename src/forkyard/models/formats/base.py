"""What all formats share."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from forkyard.core import schemas
from forkyard.core.messages import Malformed, ToolCall, ToolSpec
from forkyard.core.reasoning import split_reasoning

JSON_STRING = r'"(?:[^"\\\n]|\\.)*+"'


class Format(ABC):
    sign = ""  # text by which a chat template shows that it uses this format
    marks: tuple[str, ...] = ()  # control tokens that are a part of a reply
    stops: tuple[str, ...] = ()  # tokens that end a reply, besides the one that the template closes a message with
    pauses: tuple[str, ...] = ()  # tokens that close a message, after which the reply goes on
    thought = ("<think>\n", "\n</think>\n\n")  # what stands before and after reasoning
    separator = "\n"  # between words and calls, and between calls
    ends_differ = False  # the token that ends a reply says who is next, so one cannot stand for another
    one_call = False  # the template takes one call a message
    strict = False  # the template needs a result's call, has no place for words beside it, and rewrites schemas

    @abstractmethod
    def write(self, call: ToolCall, tools: Sequence[ToolSpec]) -> str: ...

    @abstractmethod
    def read(self, text: str, tools: Sequence[ToolSpec]) -> tuple[str, list[ToolCall]]:
        """The words and the calls in a reply. A call that is begun but unreadable comes back as malformed."""

    def write_all(self, calls: Sequence[ToolCall], tools: Sequence[ToolSpec]) -> str:
        return self.separator.join(self.write(call, tools) for call in calls)

    def split(self, text: str) -> tuple[str, str]:
        """A reply's reasoning, and the rest of it."""
        return split_reasoning(text)

    def join(self, reasoning: str, words: str, calls: str, opened: bool) -> str:
        """A whole reply. `opened` says that the prompt ends with the mark that opens reasoning."""
        said = self.separator.join(filter(None, [words, calls]))
        if not (reasoning or opened):
            return said
        opening, closing = self.thought
        return f"{'' if opened else opening}{reasoning}{closing}{said}"


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def malformed(text: str, cause: str, name: str) -> ToolCall:
    return ToolCall(name=name, malformed=Malformed(text=text, cause=cause))


def call_from_json(name: str, arguments: str, written: str) -> ToolCall:
    """A call with these JSON arguments. If they cannot be read, it keeps all that was `written`."""
    call = ToolCall.from_json(name, arguments)
    return malformed(written, call.malformed.cause, name) if call.malformed else call


def named_call(body: str, key: str = "arguments") -> ToolCall:
    """Read `{"name": ..., "arguments": ...}`. Models mix up `arguments` and `parameters`, so either will do."""
    try:
        value = schemas.parse_json(body)
        if not (isinstance(value, dict) and isinstance(value.get("name"), str)):
            raise ValueError(f'expected an object with "name" and "{key}"')
    except ValueError as error:
        name = re.search(r'"name"\s*:\s*"([^"]*)"', body)
        return malformed(body, f"it is not valid JSON: {error}", name[1] if name else "")
    arguments = value.get("arguments", value.get("parameters", {}))
    return call_from_json(value["name"], arguments if isinstance(arguments, str) else json.dumps(arguments), body)


def take_json(text: str) -> tuple[str, str]:
    """The JSON value that the text starts with, and what follows it. If it is broken, all is taken for the value."""
    text = text.lstrip()
    try:
        end = json.JSONDecoder().raw_decode(text)[1]
    except (ValueError, RecursionError):
        return text, ""
    return text[:end], text[end:]
