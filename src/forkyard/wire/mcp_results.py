"""The result of an MCP tool, in the text and images that a model can be shown."""

import base64
import json
import re
from typing import Any, NamedTuple

from forkyard.core.text import encodable

_MAX_IMAGE = 5_000_000  # characters of Base64, which every provider takes
# Providers refuse other formats, and an image that is not of its stated type.
_IMAGE_STARTS = {"png": rb"\x89PNG\r\n", "jpeg": rb"\xff\xd8\xff", "gif": rb"GIF8[79]a", "webp": rb"RIFF.{4}WEBP"}
_TEXT_TYPE = re.compile(r"text/.*|application/(.*\+)?(json|xml|yaml)\b.*")
# The official SDKs' servers put a tool's exception in an ordinary error result: Python's first, then TypeScript's.
_SDK_CRASH = re.compile(r"Error executing tool [^\s:]+|MCP error -32603: .*", re.DOTALL)
_REFUSALS = (-32002, -32042)  # in the range of servers' own errors: no such resource, and a page to visit first


class McpResult(NamedTuple):
    text: str  # all that the result says
    parts: list[str]  # the text of each content item, and no more
    is_error: bool
    images: tuple[str, ...] = ()
    crash: str | None = None  # if the fault is the server's and not the call's


def read_result(result: dict[str, Any]) -> McpResult:
    """`result` is as the server sent it."""
    items = result.get("content") or []
    structured = result.get("structuredContent")
    shown = [_shown(item) for item in items]
    lines = [line for line, _ in shown]
    parts = [_text_alone(item) for item in items]
    texts = [item["text"] for item in items if item["type"] == "text"]
    if structured is not None and not _is_said(structured, texts):
        lines.append(json.dumps(structured, ensure_ascii=False))
    text = encodable("\n".join(lines))
    failed = bool(result.get("isError"))
    return McpResult(
        text=text,
        parts=[encodable(part) for part in parts or lines],
        is_error=failed,
        images=tuple(image for _, image in shown if image),
        crash=f"The server's tool raised: {_one_line(text)}" if failed and _SDK_CRASH.fullmatch(text) else None,
    )


def read_error(code: int, message: str) -> McpResult:
    """A JSON-RPC error. Older Python servers give the code 0 to any exception."""
    message = encodable(message)
    internal = code in (-32603, -32700, 0) or (-32099 <= code <= -32000 and code not in _REFUSALS)
    return McpResult(
        message, [message], True, crash=f"JSON-RPC error {code}: {_one_line(message)}" if internal else None
    )


def _one_line(text: str) -> str:
    return " ".join(text.split())[:2000]


def _text_alone(item: dict[str, Any]) -> str:
    text = item.get("resource", item).get("text")
    return f"[{item['type']} left out]" if text is None else str(text)


def _shown(item: dict[str, Any]) -> tuple[str, str | None]:
    """An item's text, and its image if it has one."""
    if item["type"] == "text":
        return item["text"], None
    if item["type"] == "resource_link":
        about = [item.get(key) for key in ("name", "title", "mimeType", "description")]
        return f"[link to {item['uri']}: {'; '.join(filter(None, about))}]", None
    content = item.get("resource", item)
    label = f"resource {content['uri']}" if item["type"] == "resource" else item["type"]
    if content.get("text") is not None:
        return f"[{label}]\n{content['text']}", None
    kind = content.get("mimeType") or "unknown type"
    try:
        data = base64.b64decode(content.get("blob") or content.get("data") or "")
    except ValueError:
        return f"[{label} left out: it is not valid Base64]", None
    if _TEXT_TYPE.fullmatch(kind):
        return f"[{label}]\n{data.decode(errors='replace')}", None
    form = next((form for form, start in _IMAGE_STARTS.items() if re.match(start, data, re.DOTALL)), None)
    encoded = base64.b64encode(data).decode()
    if form and len(encoded) <= _MAX_IMAGE:
        return f"[{label}]", f"data:image/{form};base64,{encoded}"
    return f"[{label} left out: {len(data):,} bytes of {kind} cannot be shown]", None


def _is_said(structured: Any, texts: list[str]) -> bool:
    """Whether the texts hold the value already. Python's SDK wraps one that is no object, and splits a list."""
    if any(_starts_with(text, structured) for text in texts):
        return True
    if not texts or not isinstance(structured, dict) or list(structured) != ["result"]:
        return False
    value = structured["result"]
    if isinstance(value, list) and len(value) == len(texts) and all(map(_starts_with, texts, value)):
        return True
    return _starts_with(texts[0], value)


def _starts_with(text: str, value: Any) -> bool:
    """An interface may have added a hint after the value."""
    if isinstance(value, str):
        return text == value or text.startswith((f"{value}\n", f"{value} "))
    try:
        first = json.JSONDecoder().raw_decode(text.lstrip())[0]
    except (ValueError, RecursionError):
        return False
    return bool(first == value) and isinstance(first, bool) == isinstance(value, bool)
