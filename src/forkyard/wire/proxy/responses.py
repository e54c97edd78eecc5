"""The Responses API, without stored state."""

import time
from collections.abc import Iterable, Iterator

from forkyard.core.messages import Completion, ToolCall
from forkyard.core.text import encodable
from forkyard.wire.proxy.dialect import Dialect, Json, ProxyRequest

_STREAMED = {
    "function_call": ("function_call_arguments", "arguments"),
    "custom_tool_call": ("custom_tool_call_input", "input"),
}
# By a part's type: the event that opens and closes it, the event for its text, and the key of that text.
_PARTS = {
    "output_text": ("content_part", "output_text", "text"),
    "refusal": ("content_part", "refusal", "refusal"),
    "summary_text": ("reasoning_summary_part", "reasoning_summary_text", "text"),
}


def _read(body: Json) -> ProxyRequest:
    asked = ProxyRequest(body, ("instructions", "input"))
    items = body["input"]
    _offer(asked, body.get("tools") or ())
    if body.get("instructions"):
        asked.add("system", body["instructions"])
    for item in list[Json]([{"role": "user", "content": items}] if isinstance(items, str) else items):
        name = _flat(item.get("namespace"), item.get("name", ""))
        match item.get("type", "message"):
            case "message":
                asked.add(item["role"], item["content"])
            case "reasoning":
                asked.add("assistant", reasoning=asked.read(item.get("content") or item.get("summary"))[0])
            case "function_call":
                asked.add("assistant", tool_calls=[ToolCall.from_json(name, item["arguments"], item["call_id"])])
            case "custom_tool_call":
                asked.add(
                    "assistant",
                    tool_calls=[ToolCall(name=name, arguments={"input": item["input"]}, id=item["call_id"])],
                )
            case "function_call_output" | "custom_tool_call_output":
                asked.add("tool", item["output"], tool_call_id=item["call_id"])
            case "additional_tools":
                _offer(asked, item["tools"])
            case other:
                asked.left_out.add(f"input of type {other}")
    return asked


def _flat(namespace: str | None, name: str) -> str:
    return f"{namespace.removesuffix('__')}__{name}" if namespace else name


def _offer(asked: ProxyRequest, tools: Iterable[Json], namespace: str | None = None) -> None:
    for tool in tools:
        name = _flat(namespace, tool.get("name", ""))
        if namespace:
            asked.origins[name] = {"namespace": namespace, "name": tool.get("name")}
        if tool["type"] == "function":
            asked.offer(name, tool, tool.get("parameters"))
        elif tool["type"] == "custom":
            asked.offer_custom(name, tool)
        elif tool["type"] == "namespace":
            first = len(asked.tools)
            _offer(asked, tool["tools"], name)
            if tool.get("description") and asked.tools[first:]:  # said once, as it may be a server's whole manual
                about = f"About the {_flat(name, '*')} tools: {encodable(tool['description'])}"
                described = f"{about}\n\n{asked.tools[first].description}".strip()
                asked.tools[first] = asked.tools[first].model_copy(update={"description": described})
        else:
            asked.left_out.add(f"the tool {tool['type']}")


def _write(asked: ProxyRequest, completion: Completion, id: str) -> Json:
    message = completion.message
    usage = completion.usage
    output = list[Json]()
    if message.reasoning:
        output.append(
            {"type": "reasoning", "id": f"rs_{id}", "summary": [{"type": "summary_text", "text": message.reasoning}]}
        )
    if message.content or not message.tool_calls:
        text = {"type": "output_text", "text": message.content, "annotations": []}
        if completion.refusal:
            text = {"type": "refusal", "refusal": message.content or completion.refusal}
        output.append(
            {"type": "message", "id": f"msg_{id}", "role": "assistant", "status": "completed", "content": [text]}
        )
    for call in message.tool_calls:
        item = {"id": f"fc_{call.id}", "call_id": call.id, "name": call.name, "status": "completed"}
        item |= asked.origins.get(call.name, {})
        if item.pop("custom", False):
            text_input = call.malformed.text if call.malformed else str(call.arguments.get("input", ""))
            output.append(item | {"type": "custom_tool_call", "input": text_input})
        else:
            output.append(item | {"type": "function_call", "arguments": call.to_chat()["function"]["arguments"]})
    tokens: Json = {
        "input_tokens": usage.input,
        "output_tokens": usage.output,
        "total_tokens": usage.input + usage.output,
    }
    details = {"cached_tokens": usage.cached, "cache_write_tokens": usage.cache_written}
    return {
        "id": f"resp_{id}",
        "object": "response",
        "created_at": int(time.time()),
        "model": asked.body.get("model", ""),
        # Codex takes `incomplete` for a broken stream and asks again, which would give the model a second try.
        "status": "completed",
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": tokens | {"input_tokens_details": details, "output_tokens_details": {"reasoning_tokens": 0}},
    }


def _stream(asked: ProxyRequest, reply: Json) -> Iterator[Json]:
    for number, (kind, fields) in enumerate(_events(reply)):
        yield {"type": f"response.{kind}", "sequence_number": number, **fields}


def _events(reply: Json) -> Iterator[tuple[str, Json]]:
    yield "created", {"response": reply | {"status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(reply["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        empty = {key: type(item[key])() for key in ("content", "summary", "arguments", "input") if key in item}
        yield "output_item.added", {"output_index": index, "item": item | empty}
        if item["type"] in _STREAMED:
            kind, key = _STREAMED[item["type"]]
            yield f"{kind}.delta", at | {"delta": item[key]}
            yield f"{kind}.done", at | {key: item[key], "name": item["name"]}
        elif item["type"] == "message":
            yield from _part_events(item["content"][0], at | {"content_index": 0})
        else:
            yield from _part_events(item["summary"][0], at | {"summary_index": 0})
        yield "output_item.done", {"output_index": index, "item": item}
    yield "completed", {"response": reply}


def _part_events(part: Json, at: Json) -> Iterator[tuple[str, Json]]:
    whole, piece, key = _PARTS[part["type"]]
    yield f"{whole}.added", at | {"part": part | {key: ""}}
    yield f"{piece}.delta", at | {"delta": part[key], "logprobs": []}
    yield f"{piece}.done", at | {key: part[key], "logprobs": []}
    yield f"{whole}.done", at | {"part": part}


DIALECT = Dialect(_read, _write, _stream)
