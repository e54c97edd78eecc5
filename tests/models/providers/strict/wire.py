"""What the wire formats share: a request and a reply in neutral terms, and the rules for tools."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

KEY = "the-right-key"
NAME = r"[a-zA-Z0-9_-]{1,64}"


class Refused(Exception):
    """An error status. The wire format puts it into the provider's own body."""

    def __init__(self, message, status=400, **fields):
        super().__init__(message)
        self.message, self.status, self.fields = message, status, fields


def require(condition, message, status=400, **fields):
    if not condition:
        raise Refused(message, status, **fields)


def has_key(headers, own_header):
    return headers.get(own_header) == KEY or headers.get("authorization") == f"Bearer {KEY}"


class Event(NamedTuple):
    kind: str  # system, user, assistant, image, call or result
    text: str = ""  # of a call: its name
    arguments: dict | None = None


class Tool(NamedTuple):
    name: str
    description: str
    schema: dict


@dataclass
class Asked:
    """A request, as the model behind the server sees it."""

    tools: list[Tool]
    max_tokens: int | None = None
    events: list[Event] = field(default_factory=list)
    cache_up_to: int = 0  # how many events the request asks to have cached
    forgotten: list[str] = field(default_factory=list)  # reasoning that was left out, where the provider allows that

    def add(self, kind, text="", arguments=None):
        self.events.append(Event(kind, text, arguments))

    def texts(self, kind):
        return [event.text for event in self.events if event.kind == kind]

    def tokens(self, up_to=None):
        return len(json.dumps([self.tools, self.events[:up_to]])) // 4


@dataclass
class Said:
    """A reply. `stop` is the provider's own word for why it ended, if that is not the usual one."""

    text: str = ""
    calls: list[tuple[str, dict | str]] = field(default_factory=list)
    stop: str | None = None
    thinks: bool = True
    tokens: int = 20

    @property
    def mark(self):
        return mark_of(self.text, self.calls)


def sign(*parts):
    return base64.b64encode(hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).digest()[:12]).decode()


def mark_of(text, calls):
    """What a server knows its own reply by when it comes back, whatever became of the call ids."""
    return sign([name for name, _ in calls], [a for _, a in calls]) if calls else sign(text.strip())


def as_json(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def from_json(arguments):
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments


class Wire:
    """One format. A subclass has `read`, which refuses what the provider refuses, `write`, `stream` and `error`."""

    stream_type = "text/event-stream"

    def __init__(self):
        self.issued, self.cached, self.numbers = {}, {}, count(1)

    def check_key(self, headers):
        require(has_key(headers, "api-key"), "Incorrect API key provided.", 401, code="invalid_api_key")

    def streams(self, request):
        return request.get("stream")

    def encode_stream(self, body):
        text = ""
        for event in self.stream(body):
            text += f"event: {event['type']}\n" if "type" in event else ""
            text += f"data: {as_json(event)}\n\n"
        return text.encode()

    def fit(self, asked, context):
        if asked.tokens() + (asked.max_tokens or 0) > context:
            raise self.too_long(asked, context)

    def use_cache(self, asked):
        """How many tokens are read from the prompt cache, and how many are written to it."""
        if not asked.cache_up_to:
            return 0, 0
        prefixes = [sign(asked.tools, asked.events[: end + 1]) for end in range(asked.cache_up_to)]
        read = max(self.cached.get(prefix, 0) for prefix in prefixes)
        self.cached[prefixes[-1]] = asked.tokens(asked.cache_up_to)
        return read, self.cached[prefixes[-1]] - read


def check_names(tools, pattern=NAME):
    for tool in tools:
        require(re.fullmatch(pattern, tool.name), f"Invalid tool name: it does not match the pattern '^{pattern}$'.")
    require(len({tool.name for tool in tools}) == len(tools), "tools: Tool names must be unique.")


def check_top_level(tool):
    combined = {"oneOf", "allOf", "anyOf"} & tool.schema.keys()
    require(not combined, f"{tool.name}: input_schema does not support oneOf, allOf, or anyOf at the top level")
    require(tool.schema.get("type") == "object", f"{tool.name}: the schema must have type 'object'")


def check_arrays(tool):
    for schema in subschemas(tool.schema):
        kinds = schema.get("type", [])
        if kinds == "array" or (isinstance(kinds, list) and "array" in kinds):
            require("items" in schema, f"Invalid schema for function '{tool.name}': array schema missing items.")
        require(
            isinstance(schema.get("items", {}), dict | bool),
            f"Invalid schema for function '{tool.name}': items is not of type 'object', 'boolean'.",
        )


def check_references(tool):
    for schema in subschemas(tool.schema):
        target = tool.schema
        for step in schema.get("$ref", "#").split("/")[1:]:
            require(step in target, f"Invalid schema for function '{tool.name}': reference to an undefined schema.")
            target = target[step]


def subschemas(schema):
    if not isinstance(schema, dict):
        return
    yield schema
    for key, value in schema.items():
        if key in ("properties", "$defs", "definitions"):
            children = value.values()
        elif key in ("items", "prefixItems", "anyOf", "oneOf", "allOf", "additionalProperties"):
            children = value if isinstance(value, list) else [value]
        else:
            children = []
        for child in children:
            yield from subschemas(child)


def check_openai_tools(tools):
    check_names(tools)
    for tool in tools:
        check_top_level(tool)
        check_arrays(tool)
        check_references(tool)


def check_claude_tools(tools):
    check_names(tools)
    for tool in tools:
        check_top_level(tool)
        check_references(tool)


def check_gemini_tools(tools):
    check_names(tools, r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,63}")
    for tool in tools:
        check_references(tool)
