"""Anthropic's Messages API."""

import json
from collections.abc import Iterator

from forkyard.core.messages import Completion, ToolCall
from forkyard.core.text import encodable
from forkyard.wire.proxy.dialect import Dialect, Json, ProxyRequest


def _read(body: Json) -> ProxyRequest:
    asked = ProxyRequest(body, ("system", "messages"))
    for tool in body.get("tools") or ():
        if "input_schema" in tool:
            asked.offer(tool["name"], tool, tool["input_schema"])
        else:
            asked.left_out.add(f"the tool {tool['type']}")
    if body.get("system"):
        asked.add("system", body["system"])
    for message in body["messages"]:
        content, rest = message["content"], []
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            match block["type"]:
                case "tool_result":
                    result = {"tool_call_id": block["tool_use_id"], "rejected": bool(block.get("is_error"))}
                    asked.add("tool", block.get("content"), **result)
                case "tool_use":
                    asked.add(
                        "assistant",
                        tool_calls=[ToolCall.from_json(block["name"], json.dumps(block["input"]), block["id"])],
                    )
                case "thinking":
                    asked.add("assistant", reasoning=encodable(block["thinking"]))
                case _:
                    rest.append(block)
        if rest:
            asked.add(message["role"], rest)
    return asked


def _write(asked: ProxyRequest, completion: Completion, id: str) -> Json:
    message = completion.message
    usage = completion.usage
    blocks = list[Json]()
    if message.reasoning:  # the upstream's own signature stays on record, and goes back from there
        blocks.append({"type": "thinking", "thinking": message.reasoning, "signature": id})
    if message.content or not message.tool_calls:
        blocks.append({"type": "text", "text": message.content})
    blocks += [{"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments} for c in message.tool_calls]
    reason = "max_tokens" if completion.truncated else "tool_use" if message.tool_calls else "end_turn"
    tokens = {
        "input_tokens": usage.input - usage.cached - usage.cache_written,
        "cache_read_input_tokens": usage.cached,
        "cache_creation_input_tokens": usage.cache_written,
        "output_tokens": usage.output,
    }
    return {
        "id": f"msg_{id}",
        "type": "message",
        "role": "assistant",
        "model": asked.body.get("model", ""),
        "content": blocks,
        "stop_reason": "refusal" if completion.refusal else reason,
        "stop_sequence": None,
        "usage": tokens,
    }


def _stream(asked: ProxyRequest, reply: Json) -> Iterator[Json]:
    yield {"type": "message_start", "message": reply | {"content": [], "stop_reason": None}}
    for index, block in enumerate(reply["content"]):
        keys = [key for key in ("thinking", "signature", "text", "input") if key in block]
        yield {
            "type": "content_block_start",
            "index": index,
            "content_block": block | {k: type(block[k])() for k in keys},
        }
        for key in keys:
            delta = {"type": f"{key}_delta", key: block[key]}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block[key])} if key == "input" else delta
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": reply["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": reply["usage"]}
    yield {"type": "message_stop"}


DIALECT = Dialect(_read, _write, _stream)
