"""Anthropic's Messages, with a model that thinks between its calls and binds its thinking to the conversation."""

import json
import re

from models.providers.strict.wire import Asked, Refused, Tool, Wire, check_claude_tools, has_key, mark_of, require, sign

BINDING_BETA = "thinking-binding-controls-2026-08-01"
NO_PREFILL = "This model does not support assistant message prefill. The conversation must end with a user message."
THINKING = ("thinking", "redacted_thinking")
ERROR_TYPES = {401: "authentication_error", 429: "rate_limit_error", 503: "api_error", 529: "overloaded_error"}


def blocks_of(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def turns_of(messages):
    """Neighbours with one role are read as one message."""
    turns = []
    for message in messages:
        require(message["content"], "all messages must have non-empty content")
        if not turns or turns[-1][0] != message["role"]:
            turns.append((message["role"], []))
        turns[-1][1].extend(blocks_of(message["content"]))
    return turns


def seal_of(block):
    return block.get("signature") or block.get("data")


def layout_of(blocks):
    return [(seal_of(block), block.get("thinking")) if block["type"] in THINKING else block["type"] for block in blocks]


class Claude(Wire):
    call_id = r"[a-zA-Z0-9_-]+"

    def check_key(self, headers):
        require(has_key(headers, "x-api-key"), "invalid x-api-key", 401)

    def read(self, request):
        tools = [Tool(t["name"], t.get("description") or "", t["input_schema"]) for t in request.get("tools") or []]
        check_claude_tools(tools)
        for name in {"temperature", "top_p", "top_k"} & request.keys():
            raise Refused(f"`{name}` is deprecated for this model.")
        require(json.dumps(request).count('"cache_control": {') <= 4, "A maximum of 4 blocks may have cache_control.")
        asked, turns = Asked(tools, request.get("max_tokens")), turns_of(request["messages"])
        require(turns and turns[-1][0] == "user", NO_PREFILL)
        drops_stale = self._drops_stale(request)
        for block in blocks_of(request.get("system") or []):
            self._read_block("system", block, asked)
        ids, unanswered = [], []
        for role, blocks in turns:
            answered = [block.get("tool_use_id") for block in blocks[: len(unanswered)]]
            results = sum(block["type"] == "tool_result" for block in blocks)
            paired = set(answered) == set(unanswered) and results == len(unanswered)
            require(paired, "Each `tool_use` block must have its `tool_result` block at the start of the next message.")
            unanswered = [block["id"] for block in blocks if block["type"] == "tool_use"]
            ids += unanswered
            if role == "assistant":
                self._check_thinking(blocks, asked, drops_stale)
            for block in blocks:
                self._read_block(role, block, asked)
        require(len(set(ids)) == len(ids), "`tool_use` ids must be unique")
        if request.get("cache_control"):
            asked.cache_up_to = len(asked.events)
        return asked

    def _drops_stale(self, request):
        thinking = request.get("thinking") or {}
        if "block_binding" not in thinking:
            return False
        allowed = BINDING_BETA in request["headers"].get("anthropic-beta", "") and thinking.get("type") == "adaptive"
        require(allowed, "thinking.block_binding: Extra inputs are not permitted")
        return thinking["block_binding"].get("prefix_mismatch_behavior") == "drop_block"

    def _read_block(self, role, block, asked):
        if block["type"] == "text":
            require(block["text"].strip(), "text content blocks must contain non-whitespace text")
            asked.add(role, block["text"])
        elif block["type"] == "image":
            asked.add("image")
        elif block["type"] == "tool_use":
            require(re.fullmatch(self.call_id, block["id"]), f"tool_use.id: String should match '^{self.call_id}$'")
            require(isinstance(block["input"], dict), "tool_use.input: Input should be a valid dictionary")
            asked.add("call", block["name"], block["input"])
        elif block["type"] == "tool_result":
            parts = blocks_of(block.get("content") or [])
            require(parts or not block.get("is_error"), "tool_result: content cannot be empty if `is_error` is true")
            for part in parts:
                asked.add("image" if part["type"] == "image" else "result", part.get("text", ""))
        if block.get("cache_control"):
            require(block["type"] not in THINKING, "thinking.cache_control: Extra inputs are not permitted")
            asked.cache_up_to = len(asked.events)

    def _check_thinking(self, blocks, asked, drops_stale):
        seals = [seal_of(block) for block in blocks if block["type"] in THINKING]
        calls = [(block["name"], block["input"]) for block in blocks if block["type"] == "tool_use"]
        mark = mark_of("".join(block.get("text", "") for block in blocks), calls)
        if not seals:
            asked.forgotten += [mark] if mark in self.issued else []
            return
        require(all(seal in self.issued for seal in seals), "Invalid `signature` in `thinking` block")
        prefix, layout = self.issued[seals[0]]
        require(
            layout_of(blocks)[: len(layout)] == layout,
            "`thinking` or `redacted_thinking` blocks in the latest assistant message cannot be modified.",
        )
        if prefix != sign(asked.tools, asked.events):
            require(
                drops_stale,
                "Invalid `signature` in `thinking` block. The block is bound to a different conversation. Remove the "
                'block, or set `thinking.block_binding.prefix_mismatch_behavior` to "drop_block".',
            )
            asked.forgotten.append(mark)

    def write(self, request, asked, said):
        number = next(self.numbers)
        blocks = [{"type": "text", "text": said.text}] if said.text else []
        for index, (name, arguments) in enumerate(said.calls):
            if index and said.thinks:
                blocks.append({"type": "redacted_thinking", "data": sign(number, index)})
            blocks.append({"type": "tool_use", "id": f"toolu_{number}_{index}", "name": name, "input": arguments})
        if said.thinks:
            blocks.insert(0, {"type": "thinking", "thinking": f"I weigh {said.mark}.", "signature": sign(number)})
            made = sign(asked.tools, asked.events), layout_of(blocks)
            self.issued |= dict.fromkeys([said.mark, *filter(None, map(seal_of, blocks))], made)
        read, written = self.use_cache(asked)
        usage = {"input_tokens": asked.tokens() - read - written, "output_tokens": said.tokens}
        usage |= {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
        body = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": request.get("model")}
        stop = said.stop or ("tool_use" if said.calls else "end_turn")
        return body | {"content": blocks, "stop_reason": stop, "stop_sequence": None, "usage": usage}

    def stream(self, body):
        opening = {"content": [], "stop_reason": None, "usage": body["usage"] | {"output_tokens": 0}}
        yield {"type": "message_start", "message": body | opening}
        for index, block in enumerate(body["content"]):
            grown = [key for key in ("text", "thinking", "signature", "input") if key in block]
            empty = block | {key: type(block[key])() for key in grown}
            yield {"type": "content_block_start", "index": index, "content_block": empty}
            for key in grown:
                delta = {"type": f"{key}_delta", key: block[key]}
                if key == "input":
                    delta = {"type": "input_json_delta", "partial_json": json.dumps(block[key])}
                yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        yield {"type": "message_delta", "delta": {"stop_reason": body["stop_reason"]}, "usage": body["usage"]}
        yield {"type": "message_stop"}

    def error(self, refused):
        kind = ERROR_TYPES.get(refused.status, "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": refused.message}}

    def fit(self, asked, context):
        """The reply stops where the window ends, so the output limit need not fit."""
        require(asked.tokens() <= context, f"prompt is too long: {asked.tokens()} tokens > {context} maximum")
