"""Bedrock's Converse in front of Claude: its own rules first, and then the model's."""

import json
import re
import struct
from base64 import b64decode, b64encode
from zlib import crc32

from models.providers.strict.claude import Claude
from models.providers.strict.wire import KEY, NAME, require

ERROR_TYPES = {400: "Validation", 403: "AccessDenied", 408: "ModelTimeout", 424: "ModelError", 429: "Throttling"}


def to_claude(blocks):
    converted = []
    for block in blocks:
        ((kind, value),) = block.items()
        if kind == "cachePoint":
            require(converted, "There is nothing available to cache. Please remove the invalid cache point.")
            converted[-1]["cache_control"] = {"type": "ephemeral"}
        elif kind == "toolSpec":
            converted.append(value | {"input_schema": value["inputSchema"]["json"]})
        elif kind == "toolUse":
            require(re.fullmatch(NAME, value["name"]), f"toolUse.name must satisfy the pattern {NAME}")
            converted.append({"type": "tool_use", "id": value["toolUseId"]} | value)
        elif kind == "toolResult":
            result = {"content": to_claude(value["content"]), "is_error": value.get("status") == "error"}
            converted.append({"type": "tool_result", "tool_use_id": value["toolUseId"]} | result)
        elif kind == "reasoningContent" and "redactedContent" in value:
            converted.append({"type": "redacted_thinking", "data": b64decode(value["redactedContent"]).decode()})
        elif kind == "reasoningContent":
            thought = value["reasoningText"]
            converted.append({"type": "thinking", "thinking": thought["text"], "signature": thought.get("signature")})
        else:
            converted.append({"type": kind, kind: value})
    return converted


def from_claude(block):
    if block["type"] == "thinking":
        return {"reasoningContent": {"reasoningText": {"text": block["thinking"], "signature": block["signature"]}}}
    if block["type"] == "redacted_thinking":
        return {"reasoningContent": {"redactedContent": b64encode(block["data"].encode()).decode()}}
    if block["type"] == "tool_use":
        return {"toolUse": {"toolUseId": block["id"], "name": block["name"], "input": block["input"]}}
    return {"text": block["text"]}


def frame(kind, event):
    """One message of AWS's binary event stream."""
    headers, payload = b"", json.dumps(event).encode()
    for name, value in {":event-type": kind, ":message-type": "event"}.items():
        headers += struct.pack(f">B{len(name)}sBH", len(name), name.encode(), 7, len(value)) + value.encode()
    lengths = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = lengths + struct.pack(">I", crc32(lengths)) + headers + payload
    return message + struct.pack(">I", crc32(message))


def deltas_of(block):
    if "toolUse" in block:
        return [{"toolUse": {"input": json.dumps(block["toolUse"]["input"])}}]
    if thought := block.get("reasoningContent", {}).get("reasoningText"):
        return [{"reasoningContent": {key: value}} for key, value in thought.items()]
    return [block]


class Converse(Claude):
    stream_type = "application/vnd.amazon.eventstream"
    call_id = r"[a-zA-Z0-9_-]{1,64}"

    def check_key(self, headers):
        signed = f"Credential={KEY}/" in headers.get("authorization", "")
        require(signed, "The security token included in the request is invalid.", 403)

    def read(self, request):
        messages = [message | {"content": to_claude(message["content"])} for message in request["messages"]]
        require(messages and messages[0]["role"] == "user", "A conversation must start with a user message.")
        uses_tools = any(block["type"] == "tool_use" for message in messages for block in message["content"])
        require("toolConfig" in request or not uses_tools, "The toolConfig field must be defined when using toolUse.")
        settings, extra = request.get("inferenceConfig", {}), request.get("additionalModelRequestFields", {})
        names = {"maxTokens": "max_tokens", "topP": "top_p"}
        inner = extra | {names.get(name, name): value for name, value in settings.items()}
        inner |= {"messages": messages, "system": to_claude(request.get("system", []))}
        inner["tools"] = to_claude(request.get("toolConfig", {}).get("tools", []))
        return super().read(inner | {"headers": {"anthropic-beta": ",".join(extra.get("anthropic_beta", []))}})

    def write(self, request, asked, said):
        body = super().write(request, asked, said)
        counts = body["usage"]
        usage = {"inputTokens": counts["input_tokens"], "outputTokens": counts["output_tokens"]}
        usage["cacheReadInputTokens"] = counts["cache_read_input_tokens"]
        usage["cacheWriteInputTokens"] = counts["cache_creation_input_tokens"]
        usage["totalTokens"] = sum(counts.values())
        output = {"message": {"role": "assistant", "content": [from_claude(block) for block in body["content"]]}}
        return {"output": output, "stopReason": body["stop_reason"], "usage": usage, "metrics": {"latencyMs": 1}}

    def streams(self, request):
        return request["path"].endswith("/converse-stream")

    def encode_stream(self, body):
        frames = frame("messageStart", {"role": "assistant"})
        for index, block in enumerate(body["output"]["message"]["content"]):
            place = {"contentBlockIndex": index}
            if "toolUse" in block:
                start = {key: block["toolUse"][key] for key in ("toolUseId", "name")}
                frames += frame("contentBlockStart", place | {"start": {"toolUse": start}})
            for delta in deltas_of(block):
                frames += frame("contentBlockDelta", place | {"delta": delta})
            frames += frame("contentBlockStop", place)
        frames += frame("messageStop", {"stopReason": body["stopReason"]})
        return frames + frame("metadata", {"usage": body["usage"], "metrics": body["metrics"]})

    def error(self, refused):
        kind = ERROR_TYPES.get(refused.status, "ServiceUnavailable")
        return {"message": refused.message, "__type": f"{kind}Exception"}

    def fit(self, asked, context):
        require(asked.tokens() <= context, "Input is too long for requested model.")
