"""Gemma 4's calls, which are like JSON with bare keys and a token for the quotation mark."""

import re
from collections.abc import Sequence
from typing import Any

from forkyard.core.messages import ToolCall, ToolSpec
from forkyard.models.formats.base import JSON_STRING, Format, malformed, to_json

_QUOTE = '<|"|>'
_TEXT = r'<\|"\|>(?P<text>.*?)<\|"\|>'
_KEY = r'[^\s{}\[\],:<"](?:[^{}\[\],:<"]*[^\s{}\[\],:<"])?'


class Gemma(Format):
    """`<|tool_call>call:NAME{KEY:<|"|>TEXT<|"|>,KEY:7}<tool_call|>`"""

    sign = "<|tool_call>"
    marks = (sign, "<tool_call|>", _QUOTE)
    stops = ("<turn|>", "<|tool_response>")
    thought = ("<|channel>thought\n", "\n<channel|>")
    separator = ""
    ends_differ = strict = True
    _BLOCK = re.compile(
        rf"<\|tool_call>(?P<body>(?:{_TEXT}|(?!<\|tool_call>|<tool_call\|>).)*+)(?:<tool_call\|>)?", re.DOTALL
    )
    _HEAD = re.compile(r"\s*call:([^\s{]*)\s*")
    _PIECE = re.compile(rf"{_TEXT}|{JSON_STRING}|(?<=[{{,])\s*(?P<key>{_KEY})(?=\s*:)|(?P<none>\bNone\b)", re.DOTALL)

    def write(self, call: ToolCall, tools: Sequence[ToolSpec]) -> str:
        body = call.malformed.text if call.malformed else f"call:{call.name}{_written(call.arguments)}"
        return f"<|tool_call>{body}<tool_call|>"

    def read(self, text: str, tools: Sequence[ToolSpec]) -> tuple[str, list[ToolCall]]:
        return self._BLOCK.sub("", text).strip(), [self._call(block["body"]) for block in self._BLOCK.finditer(text)]

    def _call(self, body: str) -> ToolCall:
        head = self._HEAD.match(body)
        if head and head[1] and body[head.end() :]:
            call = ToolCall.from_json(head[1], self._PIECE.sub(_as_json, body[head.end() :]))
            if not call.malformed:
                return call
        cause = f"expected call:NAME{{KEY:VALUE,KEY:VALUE}}, with {_QUOTE} before and after each text"
        return malformed(body, cause, head[1] if head else "")


def _as_json(piece: re.Match[str]) -> str:
    if piece["text"] is not None:
        return to_json(piece["text"])
    if piece["key"]:
        return to_json(piece["key"])
    return "null" if piece["none"] else piece[0]


def _written(value: Any) -> str:
    if isinstance(value, str):
        return f"{_QUOTE}{value}{_QUOTE}"
    if isinstance(value, list):
        return f"[{','.join(map(_written, value))}]"
    if isinstance(value, dict):
        keys = sorted(value, key=str.lower)
        pairs = [f"{key if re.fullmatch(_KEY, key) else _written(key)}:{_written(value[key])}" for key in keys]
        return f"{{{','.join(pairs)}}}"
    return to_json(value)
