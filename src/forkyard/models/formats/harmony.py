"""Harmony, the format of gpt-oss. A reply is several messages, each with a header that names its channel."""

import re
from collections.abc import Sequence

from forkyard.core.messages import ToolCall, ToolSpec
from forkyard.core.reasoning import split_reasoning
from forkyard.models.formats.base import Format, malformed, to_json

_NEXT = "<|start|>assistant"
_BETWEEN = re.compile(r"(?:<\|end\|>|<\|call\|>)(?:<\|start\|>assistant)?|<\|start\|>assistant")
_RECIPIENT = re.compile(r"(?:^|\s)to=(?:functions\.)?([^\s<]*)")


class Harmony(Format):
    """`<|channel|>commentary to=functions.NAME<|message|>{...}<|call|>`; the recipient may also come first."""

    sign = "<|channel|>commentary"
    marks = ("<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>", "<|call|>")
    stops = ("<|return|>", "<|call|>")
    pauses = ("<|end|>",)
    separator = f"<|call|>{_NEXT}"
    ends_differ = one_call = strict = True

    def write(self, call: ToolCall, tools: Sequence[ToolSpec]) -> str:
        body = call.malformed.text if call.malformed else to_json(call.arguments)
        return f" to=functions.{call.name}<|channel|>commentary json<|message|>{body}"

    def join(self, reasoning: str, words: str, calls: str, opened: bool) -> str:
        messages = [f"<|channel|>analysis<|message|>{reasoning}"] if reasoning else []
        if words or not calls:
            messages.append(f"<|channel|>{'commentary' if calls else 'final'}<|message|>{words}")
        return f"<|end|>{_NEXT}".join(filter(None, [*messages, calls]))

    def split(self, text: str) -> tuple[str, str]:
        """What is left is the words without their headers, and the calls with theirs."""
        thoughts, words, calls = [], [], []
        for message in _messages(text):
            header, body = _parts(message)
            if _RECIPIENT.search(header):
                calls.append(message)
            elif not header or re.search(r"<\|channel\|>\s*(final|commentary)", header):
                thought, said = split_reasoning(body)
                thoughts.append(thought)
                words.append(said)
            else:
                thoughts.append(body.strip())
        return "\n".join(filter(None, thoughts)), _NEXT.join(["\n".join(words), *calls])

    def read(self, text: str, tools: Sequence[ToolSpec]) -> tuple[str, list[ToolCall]]:
        words, calls = [], []
        for message in _BETWEEN.split(text):
            header, body = _parts(message)
            recipient = _RECIPIENT.search(header)
            if not recipient:
                words.append(body)
            elif body.strip():
                calls.append(ToolCall.from_json(recipient[1], body))
            else:
                calls.append(malformed("", "expected a JSON object after the header", recipient[1]))
        return "\n".join(words).strip(), calls


def _messages(text: str) -> list[str]:
    """A model may also begin a new channel without closing the message before it."""
    messages = []
    for rest in _BETWEEN.split(text):
        while unclosed := re.match(r".*?<\|message\|>.*?(?=<\|channel\|>\w[^\n\"]*?<\|message\|>)", rest, re.DOTALL):
            messages.append(unclosed[0])
            rest = rest[unclosed.end() :]
        messages.append(rest)
    return messages


def _parts(message: str) -> tuple[str, str]:
    """The header and the body."""
    header, mark, body = message.partition("<|message|>")
    if mark or "<|channel|>" in header or header.lstrip().startswith("to=functions."):
        return header, body
    return "", message
