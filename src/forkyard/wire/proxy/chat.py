"""Chat Completions."""

import time
from collections.abc import Iterator

from forkyard.core.messages import Completion, ToolCall
from forkyard.core.text import encodable
from forkyard.wire.proxy.dialect import Dialect, Json, ProxyRequest


def _read(body: Json) -> ProxyRequest:
    asked = ProxyRequest(body, ("messages",))
    for tool in body.get("tools") or ():
        if tool["type"] == "function":
            asked.offer(tool["function"]["name"], tool["function"], tool["function"].get("parameters"))
        elif tool["type"] == "custom":
            asked.offer_custom(tool["custom"]["name"], tool["custom"])
        else:
            asked.left_out.add(f"the tool {tool['type']}")
    for message in body["messages"]:
        asked.left_out |= {f"a message's {key}" for key in ("function_call", "audio") if message.get(key)}
        asked.add(
            message["role"],
            message.get("content") or message.get("refusal"),
            tool_calls=[_call(call) for call in message.get("tool_calls") or ()],
            tool_call_id=message.get("tool_call_id") or "",
            reasoning=encodable(message.get("reasoning_content") or message.get("reasoning") or ""),
        )
    return asked


def _call(call: Json) -> ToolCall:
    custom = call.get("custom")
    if custom:
        return ToolCall(name=custom["name"], arguments={"input": custom["input"]}, id=call["id"])
    return ToolCall.from_json(call["function"]["name"], call["function"].get("arguments") or "", call["id"])


def _write(asked: ProxyRequest, completion: Completion, id: str) -> Json:
    message = completion.message.to_chat()
    usage = completion.usage
    for number, call in enumerate(completion.message.tool_calls):
        if call.name in asked.origins and not asked.body.get("stream"):  # a stream has no form for it
            custom = {"name": call.name, "input": str(call.arguments.get("input", ""))}
            message["tool_calls"][number] = {"id": call.id, "type": "custom", "custom": custom}
    reason = "length" if completion.truncated else "tool_calls" if "tool_calls" in message else "stop"
    reason = "content_filter" if completion.refusal else reason
    tokens: Json = {
        "prompt_tokens": usage.input,
        "completion_tokens": usage.output,
        "total_tokens": usage.input + usage.output,
    }
    return {
        "id": f"chatcmpl-{id}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": asked.body.get("model", ""),
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": tokens | {"prompt_tokens_details": {"cached_tokens": usage.cached}},
    }


def _stream(asked: ProxyRequest, reply: Json) -> Iterator[Json | str]:
    (choice,) = reply["choices"]
    chunk = reply | {"object": "chat.completion.chunk", "usage": None}
    calls = [call | {"index": number} for number, call in enumerate(choice["message"].get("tool_calls", ()))]
    delta = choice["message"] | ({"tool_calls": calls} if calls else {})
    yield chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    if (asked.body.get("stream_options") or {}).get("include_usage"):
        yield chunk | {"choices": [], "usage": reply["usage"]}
    yield "[DONE]"


DIALECT = Dialect(_read, _write, _stream)
