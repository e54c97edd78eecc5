"""Gemini's generateContent, with a model that signs its calls."""

import base64

from models.providers.strict.wire import Asked, Refused, Tool, Wire, check_gemini_tools, has_key, mark_of, require, sign

NO_SIGNATURE = "Function call is missing a thought_signature in functionCall parts."
UNSIGNED = "skip_thought_signature_validator"  # what stands for the signature of a call that Gemini did not write
STATUSES = {400: "INVALID_ARGUMENT", 429: "RESOURCE_EXHAUSTED", 503: "UNAVAILABLE"}


def all_of(kind, parts):
    return [part[kind] for part in parts if kind in part]


class Gemini(Wire):
    def check_key(self, headers):
        require(has_key(headers, "x-goog-api-key"), "API key not valid. Please pass a valid API key.")

    def streams(self, request):
        return ":streamGenerateContent" in request["path"]

    def read(self, request):
        tools = []
        for declared in [one for tool in request.get("tools", []) for one in tool["functionDeclarations"]]:
            schema = declared.get("parametersJsonSchema") or declared.get("parameters_json_schema") or {}
            tools.append(Tool(declared["name"], declared.get("description", ""), schema))
        check_gemini_tools(tools)
        asked = Asked(tools, request.get("generationConfig", {}).get("maxOutputTokens"))
        for text in all_of("text", request.get("systemInstruction", {}).get("parts", [])):
            asked.add("system", text)
        contents = request["contents"]
        spoken = [n for n, one in enumerate(contents) if one["role"] == "user" and all_of("text", one["parts"])]
        calls, before = [], None
        for number, content in enumerate(contents):
            require(content["parts"], "contents.parts must not be empty.")
            results = all_of("functionResponse", content["parts"])
            require(len(results) == len(calls), "There must be as many function response parts as function calls.")
            calls = all_of("functionCall", content["parts"])
            if calls:
                require(before == "user", "A function call turn must come after a user turn or a function response.")
                self._check_signature(content["parts"], asked, in_this_turn=number > max(spoken, default=-1))
            before = content["role"]
            for part in content["parts"]:
                self._read_part("assistant" if before == "model" else "user", part, asked)
        return asked

    def _read_part(self, role, part, asked):
        if "functionCall" in part:
            asked.add("call", part["functionCall"]["name"], part["functionCall"].get("args", {}))
        elif "functionResponse" in part:
            require(part["functionResponse"].get("name"), "function_response.name: Name cannot be empty.")
            asked.add("result", " ".join(map(str, part["functionResponse"]["response"].values())))
            for _ in part["functionResponse"].get("parts", []):
                asked.add("image")
        elif "inlineData" in part:
            asked.add("image")
        elif not part.get("thought"):
            asked.add(role, part["text"])

    def _check_signature(self, parts, asked, in_this_turn):
        mark = mark_of("", [(call["name"], call.get("args", {})) for call in all_of("functionCall", parts)])
        signature = next(part for part in parts if "functionCall" in part).get("thoughtSignature", "")
        require(signature or not in_this_turn, NO_SIGNATURE)
        if signature in ("", UNSIGNED) or base64.urlsafe_b64decode(signature) == UNSIGNED.encode():
            asked.forgotten += [mark] if mark in self.issued else []
        else:
            require(base64.urlsafe_b64decode(signature) == base64.b64decode(sign(mark)), "Corrupted thought signature.")

    def write(self, request, asked, said):
        parts = [{"functionCall": {"name": name, "args": arguments}} for name, arguments in said.calls]
        if parts and said.thinks:
            parts[0]["thoughtSignature"] = self.issued[said.mark] = sign(said.mark)
        if said.text:
            parts.insert(0, {"text": said.text})
        content = {"role": "model", "parts": parts} if parts else {"role": "model"}
        usage = {"promptTokenCount": asked.tokens(), "thoughtsTokenCount": said.tokens // 2}
        usage["candidatesTokenCount"] = said.tokens - said.tokens // 2
        usage["totalTokenCount"] = sum(usage.values())
        body = {"usageMetadata": usage, "modelVersion": "gemini", "responseId": f"r{next(self.numbers)}"}
        if said.stop == "blocked prompt":
            return body | {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}
        return body | {"candidates": [{"index": 0, "content": content, "finishReason": said.stop or "STOP"}]}

    def stream(self, body):
        yield body

    def error(self, refused):
        status = STATUSES.get(refused.status, "UNKNOWN")
        return {"error": {"code": refused.status, "message": refused.message, "status": status} | refused.fields}

    def too_long(self, asked, context):
        return Refused(
            f"The input token count ({asked.tokens()}) exceeds the maximum number of tokens allowed ({context})."
        )
