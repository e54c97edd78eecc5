"""OpenAI's Responses, with a model that reasons."""

import re

from models.providers.strict.wire import (
    NAME,
    Asked,
    Refused,
    Tool,
    Wire,
    as_json,
    check_openai_tools,
    from_json,
    require,
    sign,
)


class Responses(Wire):
    def read(self, request):
        tools = [Tool(one["name"], one.get("description") or "", one["parameters"]) for one in request.get("tools", [])]
        check_openai_tools(tools)
        if (request.get("reasoning") or {}).get("effort") != "none":
            for name in {"temperature", "top_p"} & request.keys():
                raise Refused(f"Unsupported parameter: '{name}' is not supported with this model.", param=name)
        for name in {"seed", "top_k", "max_tokens"} & request.keys():
            raise Refused(f"Unknown parameter: '{name}'.", code="unknown_parameter")
        asked = Asked(tools, request.get("max_output_tokens"))
        if request.get("instructions"):
            asked.add("system", request["instructions"])
        items = request["input"]
        for item in items:
            self._read_item(item, asked)
        calls, outputs = (
            sorted(item["call_id"] for item in items if item.get("type") == kind)
            for kind in ("function_call", "function_call_output")
        )
        require(calls == outputs, "No tool output found for function call.")
        self._check_reasoning(request, asked)
        return asked

    def _read_item(self, item, asked):
        kind = item.get("type", "message")
        if kind == "function_call":
            require(re.fullmatch(NAME, item["name"]), "Invalid 'input.name': string does not match pattern.")
            require(0 < len(item["call_id"]) <= 64, "Invalid 'input.call_id': wrong length.")
            asked.add("call", item["name"], from_json(item["arguments"]))
        elif kind != "reasoning":
            role, content = (item["role"], item["content"]) if kind == "message" else ("result", item["output"])
            for part in [{"text": content}] if isinstance(content, str) else content:
                if part.get("type") == "input_image":
                    asked.add("image")
                else:
                    asked.add("system" if role == "developer" else role, part.get("text", ""))

    def _check_reasoning(self, request, asked):
        items = request["input"]
        ids = [item["id"] for item in items if item.get("id")]
        require(len(set(ids)) == len(ids), "Duplicate item found.")
        for item, following in zip(items, [*items[1:], {}], strict=True):
            if item.get("type") != "reasoning":
                thought = self.issued.get(item.get("id") or item.get("call_id"))
                if thought and thought not in ids:
                    require(not item.get("id"), "An item was provided without its required 'reasoning' item.")
                    asked.forgotten.append(thought)
                continue
            if sealed := item.get("encrypted_content"):
                require(sealed == sign(item["id"]), "The encrypted content could not be verified.")
            else:
                require(self.issued.get(item["id"]) == "stored", f"Item with id '{item['id']}' not found.", 404)
            is_reply = following.get("type") == "function_call" or following.get("role") == "assistant"
            require(is_reply, "An item of type 'reasoning' was provided without its required following item.")

    def write(self, request, asked, said):
        number, output = next(self.numbers), []
        if said.text or not (said.calls or said.stop):
            text = {"type": "output_text", "text": said.text, "annotations": []}
            part = {"type": "refusal", "refusal": said.text} if said.stop == "refusal" else text
            output.append({"type": "message", "id": f"msg_{number}", "role": "assistant", "content": [part]})
        for index, (name, arguments) in enumerate(said.calls):
            ids = {"id": f"fc_{number}_{index}", "call_id": f"call_{number}_{index}"}
            output.append({"type": "function_call", "name": name, "arguments": as_json(arguments)} | ids)
        output = [item | {"status": "completed"} for item in output]
        if said.thinks:
            thought = {"type": "reasoning", "id": f"rs_{number}", "summary": []}
            thought["encrypted_content"] = sign(thought["id"])
            self.issued |= {item[key]: thought["id"] for item in output for key in ("id", "call_id") if key in item}
            self.issued[thought["id"]] = "stored" if request.get("store", True) else None
            output.insert(0, thought)
        usage = {"input_tokens": asked.tokens(), "output_tokens": said.tokens}
        usage["total_tokens"] = sum(usage.values())
        usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0}
        usage["output_tokens_details"] = {"reasoning_tokens": said.tokens // 2}
        body = {"id": f"resp_{number}", "object": "response", "created_at": 1, "model": request["model"]}
        body |= {"output": output, "usage": usage, "tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
        if said.stop == "failed":
            return body | {"status": "failed", "error": {"code": "server_error", "message": "The model failed."}}
        if said.stop not in (None, "refusal"):
            return body | {"status": "incomplete", "incomplete_details": {"reason": said.stop}}
        return body | {"status": "completed"}

    def stream(self, body):
        for number, event in enumerate(self._events(body)):
            yield event | {"type": f"response.{event['type']}", "sequence_number": number}

    def _events(self, body):
        yield {"type": "created", "response": body | {"status": "in_progress", "output": [], "usage": None}}
        for index, item in enumerate(body["output"]):
            place = {"output_index": index, "item_id": item["id"]}
            empty = {key: type(item[key])() for key in ("content", "arguments") if key in item}
            yield {"type": "output_item.added", "item": item | empty} | place
            if item["type"] == "function_call":
                yield {"type": "function_call_arguments.delta", "delta": item["arguments"]} | place
            for part in item.get("content", []):
                key = "text" if "text" in part else "refusal"
                yield {"type": "content_part.added", "content_index": 0, "part": part | {key: ""}} | place
                yield {"type": f"{part['type']}.delta", "content_index": 0, "delta": part[key], "logprobs": []} | place
            yield {"type": "output_item.done", "item": item} | place
        yield {"type": body["status"], "response": body}

    def error(self, refused):
        return {"error": {"message": refused.message, "type": "invalid_request_error", "code": None} | refused.fields}

    def too_long(self, asked, context):
        return Refused("Your input exceeds the context window of this model.", code="context_length_exceeded")
