"""Chat Completions, and what each service that offers it adds and refuses."""

import base64
import re
from itertools import pairwise

from models.providers.strict.claude import NO_PREFILL
from models.providers.strict.gemini import NO_SIGNATURE, UNSIGNED, Gemini
from models.providers.strict.wire import (
    NAME,
    Asked,
    Refused,
    Tool,
    Wire,
    as_json,
    check_claude_tools,
    check_gemini_tools,
    check_names,
    check_openai_tools,
    from_json,
    mark_of,
    require,
    sign,
)

MESSAGE_FIELDS = {"role", "content", "name", "tool_calls", "tool_call_id"}
BODY_FIELDS = {"path", "headers", "model", "messages", "tools", "tool_choice", "parallel_tool_calls", "stop", "n"}
BODY_FIELDS |= {"temperature", "top_p", "max_tokens", "stream", "stream_options", "response_format", "reasoning_effort"}


def parts_of(message):
    content = message.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def calls_of(message):
    functions = [call["function"] for call in message.get("tool_calls") or []]
    return [(function["name"], from_json(function["arguments"])) for function in functions]


def mark_of_message(message):
    return mark_of("".join(part.get("text", "") for part in parts_of(message)), calls_of(message))


def replies(request):
    return [message for message in request["messages"] if message["role"] == "assistant"]


class Chat(Wire):
    """The rules that hold everywhere. A service's own are in `check`."""

    reasoning_field = None

    def read(self, request):
        functions = [tool["function"] for tool in request.get("tools") or []]
        tools = [Tool(one["name"], one.get("description") or "", one.get("parameters", {})) for one in functions]
        asked = Asked(tools, request.get("max_tokens") or request.get("max_completion_tokens"))
        unanswered = []
        for message in request["messages"]:
            if message["role"] == "tool":
                require(message["tool_call_id"] in unanswered, "A message with role 'tool' must answer a tool call.")
                unanswered.remove(message["tool_call_id"])
            else:
                require(not unanswered, "A message with 'tool_calls' must be followed by a tool message for each.")
                unanswered = [call["id"] for call in message.get("tool_calls") or []]
            self._read_message(message, asked)
        require(not unanswered, "A message with 'tool_calls' must be followed by a tool message for each.")
        if request.get("cache_control"):
            asked.cache_up_to = len(asked.events)
        self.check(request, asked)
        return asked

    def _read_message(self, message, asked):
        kind = {"tool": "result", "developer": "system"}.get(message["role"], message["role"])
        for part in parts_of(message):
            if part["type"] == "text":
                asked.add(kind, part["text"])
            else:
                require(kind == "user", "Image URLs are only allowed for messages with role 'user'.")
                asked.add("image")
            if part.get("cache_control"):
                asked.cache_up_to = len(asked.events)
        for name, arguments in calls_of(message):
            asked.add("call", name, arguments)

    def check(self, request, asked):
        check_names(asked.tools)

    def new_id(self):
        return f"call_{next(self.numbers)}"

    def think(self, message, mark):
        """Add what the service sends for its own use."""
        if self.reasoning_field:
            message[self.reasoning_field] = f"I weigh {mark}."

    def usage(self, asked, said):
        return {"prompt_tokens": asked.tokens(), "completion_tokens": said.tokens}

    def write(self, request, asked, said):
        message = {"role": "assistant", "content": said.text or (None if said.calls else "")}
        if said.calls:
            message["tool_calls"] = [
                {"id": self.new_id(), "type": "function", "function": {"name": name, "arguments": as_json(arguments)}}
                for name, arguments in said.calls
            ]
        if said.thinks:
            self.think(message, said.mark)
        self.issued[said.mark] = message
        usage = self.usage(asked, said)
        usage["total_tokens"] = usage["prompt_tokens"] + usage["completion_tokens"]
        stop = said.stop or ("tool_calls" if said.calls else "stop")
        body = {"id": f"chat-{next(self.numbers)}", "object": "chat.completion", "created": 1, "usage": usage}
        return body | {"model": request["model"], "choices": [{"index": 0, "message": message, "finish_reason": stop}]}

    def stream(self, body):
        chunk = body | {"object": "chat.completion.chunk", "usage": None}
        for choice in body["choices"]:
            delta = dict(choice["message"])
            if "tool_calls" in delta:
                delta["tool_calls"] = [call | {"index": index} for index, call in enumerate(delta["tool_calls"])]
            yield chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
            yield chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
        yield chunk | {"choices": [], "usage": body["usage"]}
        yield "[DONE]"

    def error(self, refused):
        return {"error": {"message": refused.message, "type": "invalid_request_error", "code": None} | refused.fields}

    def too_long(self, asked, context):
        return Refused("Please reduce the length of the messages or completion.", code="context_length_exceeded")


class OpenAIChat(Chat):
    """A model that does not reason."""

    def check(self, request, asked):
        check_openai_tools(asked.tools)
        for message in replies(request):
            calls = message.get("tool_calls") or []
            require(calls or message.get("content") is not None, "Invalid value for 'content': expected a string.")
            for call in calls:
                require(len(call["id"]) <= 40, "Invalid 'id': string too long.", code="string_above_max_length")
                require(re.fullmatch(NAME, call["function"]["name"]), "Invalid 'function.name' of a tool call.")


class OpenAIReasoningChat(OpenAIChat):
    def check(self, request, asked):
        super().check(request, asked)
        require("max_tokens" not in request, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'.")
        if request.get("reasoning_effort") != "none":
            require(
                not asked.tools,
                f"Function tools with reasoning_effort are not supported for {request['model']} in "
                "/v1/chat/completions. To use function tools, use /v1/responses or set reasoning_effort to 'none'.",
                param="reasoning_effort",
            )
            require(request.get("temperature", 1) == 1, "Unsupported value: 'temperature'.", code="unsupported_value")


class GeminiChat(Chat):
    check_key, too_long = Gemini.check_key, Gemini.too_long

    def check(self, request, asked):
        check_gemini_tools(asked.tools)
        for name in request.keys() - BODY_FIELDS - {"max_completion_tokens"}:
            raise Refused(f'Invalid JSON payload received. Unknown name "{name}": Cannot find field.')
        messages = request["messages"]
        turn = max(number for number, message in enumerate(messages) if message["role"] == "user")
        for number, message in enumerate(messages):
            if not message.get("tool_calls"):
                continue
            mark = mark_of_message(message)
            signature = message["tool_calls"][0].get("extra_content", {}).get("google", {}).get("thought_signature")
            require(signature or number < turn, NO_SIGNATURE)
            if signature in (None, UNSIGNED, base64.b64encode(UNSIGNED.encode()).decode()):
                asked.forgotten += [mark] if mark in self.issued else []
            else:
                require(signature == sign(mark), "Corrupted thought signature.")

    def think(self, message, mark):
        for call in message.get("tool_calls", [])[:1]:
            call["extra_content"] = {"google": {"thought_signature": sign(mark)}}

    def error(self, refused):
        return [Gemini.error(self, refused)]


class OpenRouter(Chat):
    reasoning_field = "reasoning"

    def check(self, request, asked):
        for message in replies(request):
            sent = self.issued.get(mark := mark_of_message(message), {}).get("reasoning_details")
            if not message.get("reasoning_details"):
                asked.forgotten += [mark] if sent else []
                continue
            back = [{k: v for k, v in detail.items() if v is not None} for detail in message["reasoning_details"]]
            own = [sent] if sent else [reply.get("reasoning_details") for reply in self.issued.values()]
            require(back in own, "Provider returned error", raw="The reasoning details were changed.")

    def write(self, request, asked, said):
        body = super().write(request, asked, said)
        body["choices"][0]["native_finish_reason"] = body["choices"][0]["finish_reason"]
        return body | {"provider": "Upstream"}

    def error(self, refused):
        return {"error": {"message": refused.message, "code": refused.status, "metadata": refused.fields}}

    def too_long(self, asked, context):
        return Refused(f"This endpoint's maximum context length is {context} tokens.")


class OpenRouterGemini(OpenRouter):
    def check(self, request, asked):
        check_gemini_tools(asked.tools)
        super().check(request, asked)
        for message in replies(request):
            lost = message.get("tool_calls") and mark_of_message(message) in asked.forgotten
            require(not lost, "Provider returned error", raw=NO_SIGNATURE)

    def think(self, message, mark):
        super().think(message, mark)
        shared = {"format": "google-gemini-v1", "index": 0}
        message["reasoning_details"] = [{"type": "reasoning.text", "text": message["reasoning"]} | shared]
        for call in message.get("tool_calls", [])[:1]:
            sealed = {"type": "reasoning.encrypted", "data": sign(mark), "id": call["id"]}
            message["reasoning_details"].append(sealed | shared)


class OpenRouterClaude(OpenRouter):
    def check(self, request, asked):
        check_claude_tools(asked.tools)
        super().check(request, asked)
        require(request["messages"][-1]["role"] != "assistant", "Provider returned error", raw=NO_PREFILL)

    def think(self, message, mark):
        super().think(message, mark)
        signed = {"type": "reasoning.text", "text": message["reasoning"], "signature": sign(mark)}
        message["reasoning_details"] = [signed | {"format": "anthropic-claude-v1", "index": 0}]

    def usage(self, asked, said):
        read, written = self.use_cache(asked)
        details = {"cached_tokens": read, "cache_write_tokens": written}
        return super().usage(asked, said) | {"prompt_tokens_details": details}


class Groq(Chat):
    reasoning_field = "reasoning"

    def check(self, request, asked):
        super().check(request, asked)
        for number, message in enumerate(request["messages"]):
            for name in message.keys() - MESSAGE_FIELDS - {"reasoning"}:
                raise Refused(f"'messages.{number}' : property '{name}' is unsupported")


class Cerebras(Groq):
    def error(self, refused):
        return super().error(refused)["error"]


class DeepSeek(Chat):
    reasoning_field = "reasoning_content"

    def check(self, request, asked):
        super().check(request, asked)
        for message in replies(request):
            back = message.get("reasoning_content")
            require(back is not None, "The `reasoning_content` in the thinking mode must be passed back to the API.")
            mark = mark_of_message(message)
            if self.issued.get(mark, {}).get("reasoning_content", back) != back:
                asked.forgotten.append(mark)


class Mistral(Chat):
    def check(self, request, asked):
        super().check(request, asked)
        messages = request["messages"]
        extra = request.keys() - BODY_FIELDS - {"random_seed"}
        for name in extra.union(*(message.keys() - MESSAGE_FIELDS for message in messages)):
            raise Refused({"detail": [{"type": "extra_forbidden", "loc": ["body", name]}]}, 422)
        order = {"type": "invalid_request_message_order", "code": "3230"}
        for before, after in pairwise(message["role"] for message in messages):
            wrong = (before, after) in (("tool", "user"), ("tool", "system"), ("assistant", "system"))
            require(not wrong, f"Unexpected role '{after}' after role '{before}'", **order)
        require(messages[-1]["role"] != "assistant", "Expected last role User or Tool but got assistant", **order)
        for message in replies(request):
            calls = message.get("tool_calls") or []
            require(calls or message.get("content"), "Assistant message must have either content or tool_calls.")
            for call in calls:
                fits = re.fullmatch("[a-zA-Z0-9]{9}", call["id"])
                require(fits, f"Tool call id was {call['id']} but must be a-z, A-Z, 0-9, with a length of 9.")

    def new_id(self):
        return f"Mi{next(self.numbers):07}"

    def error(self, refused):
        return {"object": "error"} | super().error(refused)["error"]

    def too_long(self, asked, context):
        return Refused(f"Prompt has {asked.tokens()} tokens, too large for model with {context} maximum context length")


class Vllm(Chat):
    reasoning_field = "reasoning"

    def check(self, request, asked):
        for event in asked.events:
            require(event.kind != "call" or isinstance(event.arguments, dict), "Expecting value: line 1 column 1")

    def too_long(self, asked, context):
        return Refused(
            f"This model's maximum context length is {context} tokens. However, you requested "
            f"{asked.tokens()} tokens in the messages and {asked.max_tokens or 0} in the completion.",
            type="BadRequestError",
            code=400,
        )


class Ollama(Vllm):
    def check_key(self, headers):
        """It takes any."""

    def write(self, request, asked, said):
        return super().write(request, asked, said) | {"system_fingerprint": "fp_ollama"}

    def fit(self, asked, context):
        """The oldest messages go first. If that is not enough, half a window is kept of what is left."""
        events = asked.events
        while asked.tokens() > context:
            droppable = [number for number, event in enumerate(events[:-1]) if event.kind != "system"]
            if not droppable:
                events[:] = [events[-1]._replace(text=events[-1].text[-2 * context :])]
                return
            del events[droppable[0]]
