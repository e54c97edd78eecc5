"""Calls in JSON that no tag closes: those of Llama 3, Mistral and Granite 3."""

import re
from collections.abc import Sequence
from contextlib import suppress

from forkyard.core import schemas
from forkyard.core.messages import ToolCall, ToolSpec
from forkyard.models.formats.base import (
    JSON_STRING,
    Format,
    call_from_json,
    malformed,
    named_call,
    take_json,
    to_json,
)


class Llama(Format):
    """`{"name": ..., "parameters": {...}}`, with or without `<|python_tag|>` before it."""

    sign = '"parameters": dictionary'
    marks = ("<|python_tag|>",)
    stops = ("<|eom_id|>", "<|eot_id|>")
    one_call = True
    # An answer may be JSON with a name too, so a call names a tool or goes on to its parameters.
    _START = re.compile(
        r'<\|python_tag\|>|^[; ]*(?=\{\s*(?:"type"\s*:\s*"function"\s*,\s*)?"name"\s*:\s*"(?P<name>[^"\n]*)'
        r'(?P<parameters>"\s*,\s*"(?:parameters|arguments)")?)',
        re.MULTILINE,
    )

    def write(self, call: ToolCall, tools: Sequence[ToolSpec]) -> str:
        return call.malformed.text if call.malformed else to_json({"name": call.name, "parameters": call.arguments})

    def read(self, text: str, tools: Sequence[ToolSpec]) -> tuple[str, list[ToolCall]]:
        words, calls = [], []
        while start := self._next(text, {tool.name for tool in tools}):
            words.append(text[: start.start()])
            body, text = take_json(text[start.end() :])
            calls.append(named_call(body, "parameters"))
        return "".join([*words, text]).strip(), calls

    def _next(self, text: str, known: set[str]) -> re.Match[str] | None:
        for start in self._START.finditer(text):
            if start["name"] is None or start["name"] in known or (known and start["parameters"]):
                return start
        return None


class Mistral(Format):
    """`[TOOL_CALLS]NAME[ARGS]{...}`, or in older models `[TOOL_CALLS][{"name": ..., "arguments": {...}}]`."""

    sign = "[TOOL_CALLS]"
    marks = (sign, "[ARGS]", "[CALL_ID]")
    thought = ("[THINK]", "[/THINK]")
    separator = ""
    _BLOCK = re.compile(rf"\[TOOL_CALLS\]((?:{JSON_STRING}|(?!\[TOOL_CALLS\]).)*+)", re.DOTALL)
    _HEAD = re.compile(r"\s*([^\s\[{]*)\s*(?:\[CALL_ID\]\s*(\w*))?\s*(?:\[ARGS\])?")

    def write(self, call: ToolCall, tools: Sequence[ToolSpec]) -> str:
        return self.sign + (call.malformed.text if call.malformed else f"{call.name}[ARGS]{to_json(call.arguments)}")

    def read(self, text: str, tools: Sequence[ToolSpec]) -> tuple[str, list[ToolCall]]:
        words = [text.partition(self.sign)[0]]
        calls = []
        for block in self._BLOCK.findall(text):
            head = self._HEAD.match(block)
            assert head
            body, rest = take_json(block[head.end() :])
            words.append(rest)
            if not head[1]:
                calls += _listed_calls(body)
            elif not body:
                calls.append(malformed(block, "expected NAME[ARGS] and then a JSON object", head[1]))
            else:
                calls.append(call_from_json(head[1], body, block).model_copy(update={"id": head[2] or ""}))
        return "".join(words).strip(), calls


class Granite(Format):
    """`<|tool_call|>[{"name": ..., "arguments": {...}}]`, of Granite 3. Granite 4 writes as Hermes does."""

    sign = "<|tool_call|>"
    marks = (sign,)
    thought = ("<think>", "</think>")
    _ANSWER_TAGS = re.compile(r"\A\s*<response>|</response>\s*\Z")  # around what follows reasoning

    def write(self, call: ToolCall, tools: Sequence[ToolSpec]) -> str:
        return self.write_all([call], tools)

    def write_all(self, calls: Sequence[ToolCall], tools: Sequence[ToolSpec]) -> str:
        bodies = [
            call.malformed.text if call.malformed else to_json({"name": call.name, "arguments": call.arguments})
            for call in calls
        ]
        return f"{self.sign}[{', '.join(bodies)}]"

    def read(self, text: str, tools: Sequence[ToolSpec]) -> tuple[str, list[ToolCall]]:
        text = self._ANSWER_TAGS.sub("", text)
        words = []
        calls = []
        while start := re.search(r"<\|tool_call\|>|<tool_call>", text):
            words.append(text[: start.start()])
            body, text = take_json(text[start.end() :])
            calls += _listed_calls(body)
        return "".join([*words, text]).strip(), calls


def _listed_calls(body: str) -> list[ToolCall]:
    """The calls in a JSON list, each with the id that the model gave it."""
    with suppress(ValueError):
        items = schemas.parse_json(body)
        if isinstance(items, list) and items and all(isinstance(item, dict) for item in items):
            return [named_call(to_json(item)).model_copy(update={"id": str(item.get("id", ""))}) for item in items]
    return [named_call(body)]
