"""The strict servers themselves: each takes a right second turn, and refuses it once one thing is wrong."""

import json
from copy import deepcopy

import anthropic
import openai
import pytest
from google import genai
from models.providers.strict.claude import BINDING_BETA
from models.providers.strict.services import SERVICES
from models.providers.strict.wire import KEY

QUERY, SCHEMA = "I am Ada.", {"type": "object", "properties": {"name": {"type": "string"}}}
HEADERS = {"authorization": f"Bearer {KEY}", "x-api-key": KEY}


def chat(ask):
    request = {"model": "m", "messages": [{"role": "user", "content": QUERY}]}
    request["tools"] = [{"type": "function", "function": {"name": "find", "parameters": SCHEMA}}]
    reply = ask(request)["choices"][0]["message"]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "order 1"} for call in reply["tool_calls"]]
    return request | {"messages": [*request["messages"], reply, *results]}


def responses(ask):
    request = {"model": "m", "input": [{"role": "user", "content": QUERY}], "store": False}
    request["tools"] = [{"type": "function", "name": "find", "parameters": SCHEMA}]
    output = ask(request)["output"]
    results = [{"type": "function_call_output", "call_id": call["call_id"], "output": "order 1"} for call in output[2:]]
    return request | {"input": [*request["input"], *output, *results]}


def messages(ask):
    request = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": QUERY}]}
    request["tools"] = [{"name": "find", "input_schema": SCHEMA}]
    blocks = ask(request)["content"]
    results = [{"type": "tool_result", "tool_use_id": use["id"], "content": "order 1"} for use in blocks[2::2]]
    request["messages"] += [{"role": "assistant", "content": blocks}, {"role": "user", "content": results}]
    return request


def converse(ask):
    request = {"messages": [{"role": "user", "content": [{"text": QUERY}]}]}
    request["toolConfig"] = {"tools": [{"toolSpec": {"name": "find", "inputSchema": {"json": SCHEMA}}}]}
    reply = ask(request)["output"]["message"]
    ids = [block["toolUse"]["toolUseId"] for block in reply["content"][2::2]]
    results = [{"toolResult": {"toolUseId": id, "content": [{"text": "order 1"}]}} for id in ids]
    return request | {"messages": [*request["messages"], reply, {"role": "user", "content": results}]}


def generate(ask):
    request = {"contents": [{"role": "user", "parts": [{"text": QUERY}]}]}
    request["tools"] = [{"functionDeclarations": [{"name": "find", "parametersJsonSchema": SCHEMA}]}]
    reply = ask(request)["candidates"][0]["content"]
    results = [{"functionResponse": {"name": "find", "response": {"output": "order 1"}}}] * 2
    return request | {"contents": [*request["contents"], reply, {"role": "user", "parts": results}]}


SECOND_TURNS = {"/responses": responses, "/v1/messages": messages, "/converse": converse, "enerateContent": generate}
GONE, USER = object(), {"role": "user", "content": "More."}
PREFILL = {"role": "assistant", "content": "So"}
DROP_STALE = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
FUNCTION, CALL, DECLARED = "tools.0.function", "messages.1.tool_calls.0", "tools.0.functionDeclarations.0"
# A service, then the places to change with their new values, then words of the refusal.
WRONG = [
    ("responses", {"input.1": GONE}, "without its required 'reasoning' item"),
    ("responses", {"input.1.encrypted_content": GONE}, "not found"),
    ("responses", {"input.1.encrypted_content": "x"}, "could not be verified"),
    ("responses", {"input.2": USER}, "required following item"),
    ("responses", {"input.4.id": "fc_1_0"}, "Duplicate"),
    ("responses", {"input.3.name": "fi nd"}, "does not match pattern"),
    ("responses", {"input.3.call_id": "c" * 65}, "wrong length"),
    ("responses", {"input.5": GONE}, "No tool output"),
    ("responses", {"temperature": 0}, "'temperature' is not supported"),
    ("responses", {"seed": 0}, "Unknown parameter"),
    ("responses", {"tools.0.parameters.properties.name": {"type": "array"}}, "missing items"),
    ("responses", {"headers": {}}, "Incorrect API key"),
    ("anthropic", {"messages.1.content.3": GONE}, "cannot be modified"),
    ("anthropic", {"messages.1.content.0.thinking": "Other."}, "cannot be modified"),
    ("anthropic", {"messages.1.content.0.signature": "x"}, "Invalid `signature`"),
    ("anthropic", {"messages.0.content": "I am Ada!"}, "bound to a different conversation"),
    ("anthropic", {"system": "Rules."}, "bound to a different conversation"),
    ("anthropic", {"thinking": DROP_STALE}, "Extra inputs"),
    ("anthropic", {"messages.1.content.0.cache_control": {"type": "ephemeral"}}, "Extra inputs"),
    ("anthropic", {"system": [{"type": "text", "text": "a", "cache_control": {"type": "ephemeral"}}] * 5}, "of 4"),
    ("anthropic", {"messages.3": PREFILL}, "prefill"),
    ("anthropic", {"messages.0.content": ""}, "non-empty"),
    ("anthropic", {"messages.0.content": " "}, "non-whitespace"),
    ("anthropic", {"messages.2.content.0": GONE}, "must have its `tool_result`"),
    ("anthropic", {"messages.2.content.0.is_error": True, "messages.2.content.0.content": ""}, "cannot be empty"),
    ("anthropic", {"messages.1.content.2.id": "a.b", "messages.2.content.0.tool_use_id": "a.b"}, "should match"),
    ("anthropic", {"messages.1.content.2.input": "{"}, "valid dictionary"),
    ("anthropic", {"messages.1.content.2.id": "toolu_1_1", "messages.2.content.0.tool_use_id": "toolu_1_1"}, "unique"),
    ("anthropic", {"tools.0.input_schema.anyOf": []}, "at the top level"),
    ("anthropic", {"tools.0.input_schema.type": GONE}, "type 'object'"),
    ("anthropic", {"tools.0.name": "shop.find"}, "pattern"),
    ("anthropic", {"tools.1": {"name": "find", "input_schema": SCHEMA}}, "must be unique"),
    ("anthropic", {"temperature": 0}, "deprecated"),
    ("anthropic", {"headers": {}}, "invalid x-api-key"),
    ("bedrock", {"toolConfig": GONE}, "toolConfig"),
    ("bedrock", {"messages.0": GONE}, "start with a user"),
    ("bedrock", {"messages.1.content.3": GONE}, "cannot be modified"),
    ("bedrock", {"messages.1.content.2.toolUse.name": "fi nd"}, "pattern"),
    ("bedrock", {"messages.0.content.0.text": "I am Ada!"}, "bound to a different conversation"),
    ("bedrock", {"system": [{"cachePoint": {"type": "default"}}]}, "nothing available to cache"),
    ("bedrock", {"inferenceConfig": {"temperature": 0}}, "deprecated"),
    ("bedrock", {"headers": {}}, "security token"),
    ("gemini", {"contents.1.parts.1.thoughtSignature": GONE}, "missing a thought_signature"),
    ("gemini", {"contents.1.parts.1.thoughtSignature": "AAAA"}, "Corrupted"),
    ("gemini", {"contents.2.parts.0": GONE}, "as many"),
    ("gemini", {"contents.2.parts.0.functionResponse.name": ""}, "cannot be empty"),
    ("gemini", {"contents.0": GONE}, "after a user turn"),
    ("gemini", {"contents.0.parts": []}, "must not be empty"),
    ("gemini", {f"{DECLARED}.name": "3d"}, "pattern"),
    ("gemini", {f"{DECLARED}.parametersJsonSchema.properties.name": {"$ref": "#/definitions/A"}}, "undefined"),
    ("gemini", {"headers": {}}, "API key not valid"),
    ("openai-chat", {f"{FUNCTION}.name": "f" * 65}, "pattern"),
    ("openai-chat", {f"{FUNCTION}.parameters.properties.name": {"type": "array", "items": [{}]}}, "items is not"),
    ("openai-chat", {f"{CALL}.id": "c" * 41, "messages.2.tool_call_id": "c" * 41}, "too long"),
    ("openai-chat", {f"{CALL}.function.name": ""}, "function.name"),
    ("openai-chat", {"messages.2": GONE}, "followed by a tool message"),
    ("openai-chat", {"messages.2": USER}, "followed by a tool message"),
    ("openai-chat", {"messages.1": GONE}, "must answer a tool call"),
    ("openai-chat", {"messages.2.content": [{"type": "image_url"}]}, "only allowed"),
    ("openai-chat", {"messages.4": {"role": "assistant", "content": None}}, "expected a string"),
    ("gemini-chat", {f"{CALL}.extra_content": GONE}, "missing a thought_signature"),
    ("gemini-chat", {f"{CALL}.extra_content.google.thought_signature": "x"}, "Corrupted"),
    ("gemini-chat", {"seed": 0}, "Cannot find field"),
    ("openrouter-gemini", {"messages.1.reasoning_details": GONE}, "missing a thought_signature"),
    ("openrouter-gemini", {"messages.1.reasoning_details.1.data": "x"}, "were changed"),
    ("openrouter-claude", {"messages.4": PREFILL}, "prefill"),
    ("groq", {"messages.1.reasoning_content": ""}, "'reasoning_content' is unsupported"),
    ("cerebras", {"messages.1.reasoning_content": ""}, "'reasoning_content' is unsupported"),
    ("deepseek", {"messages.1.reasoning_content": GONE}, "must be passed back"),
    ("deepseek", {"messages.4": PREFILL, "messages.5": USER}, "must be passed back"),
    ("mistral", {"messages.4": USER}, "Unexpected role 'user' after role 'tool'"),
    ("mistral", {"messages.4": PREFILL}, "Expected last role"),
    ("mistral", {"messages.4": PREFILL | {"content": ""}, "messages.5": USER}, "either content or tool_calls"),
    ("mistral", {f"{CALL}.id": "call_1", "messages.2.tool_call_id": "call_1"}, "length of 9"),
    ("mistral", {"max_completion_tokens": 9}, "extra_forbidden"),
    ("mistral", {"messages.1.reasoning_content": ""}, "extra_forbidden"),
    ("vllm", {f"{CALL}.function.arguments": "{"}, "Expecting value"),
]


def changed(request, changes):
    request = json.loads(json.dumps(request))
    for path, value in changes.items():
        *steps, last = [int(step) if step.isdigit() else step for step in path.split(".")]
        place = request
        for step in steps:
            place = place[step]
        if value is GONE:
            del place[last]
        elif isinstance(place, list):
            place[last : last + 1] = [value]
        else:
            place[last] = deepcopy(value)
    return request


def second_turn(service):
    route = next(iter(service.wires))
    headers = {"authorization": f"Credential={KEY}/"} if route == "/converse" else HEADERS
    envelope = {"path": service.offer.base + route, "headers": headers}
    return SECOND_TURNS.get(route, chat)(lambda request: service.answer(request | envelope)[1]) | envelope


@pytest.mark.parametrize("name", SERVICES)
def test_a_right_request_is_taken_and_each_wrong_one_is_refused(serve, name):
    request = second_turn(service := serve(name))
    assert (service.answer(request)[0], service.forgotten) == (200, [])
    for changes, words in [case[1:] for case in WRONG if case[0] == name]:
        status, body, _ = service.answer(changed(request, changes))
        assert status >= 400 and words in json.dumps(body), changes
    service.context = 20
    status = service.answer(request)[0]
    assert (status, len(service.asked[-1].events)) == (200, 1) if name == "ollama" else status == 400


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("anthropic", {"messages.1.content.3": GONE, "messages.1.content.0": GONE}),
        ("anthropic", {"system": "Rules.", "thinking": DROP_STALE, "headers.anthropic-beta": BINDING_BETA}),
        ("responses", {"input.2.id": GONE, "input.3.id": GONE, "input.4.id": GONE, "input.1": GONE}),
        ("gemini", {"contents.1.parts.1.thoughtSignature": "skip_thought_signature_validator"}),
        ("gemini-chat", {f"{CALL}.extra_content": GONE, "messages.4": USER}),
        ("openrouter-claude", {"messages.1.reasoning_details": GONE}),
        ("deepseek", {"messages.1.reasoning_content": ""}),
    ],
)
def test_reasoning_that_may_be_left_out_is_missed(serve, name, changes):
    service = serve(name)
    assert service.answer(changed(second_turn(service), changes))[0] == 200
    assert service.forgotten


def test_a_reasoning_model_takes_tools_on_chat_completions_only_with_reasoning_off(serve):
    service = serve("responses")
    request = second_turn(serve("openai-chat"))
    assert "use /v1/responses" in service.answer(request)[1]["error"]["message"]
    assert service.answer(request | {"reasoning_effort": "none"})[0] == 200
    assert service.answer(request | {"reasoning_effort": "none", "max_tokens": 9})[0] == 400
    assert service.answer(request | {"tools": [], "temperature": 0})[0] == 400


def test_the_official_clients_read_the_streams(serve):
    def first_turn(service, key):
        request = second_turn(service)
        return {key: request[key][:1], "tools": request["tools"], "model": "m"}

    service = serve("openai-chat")
    with openai.OpenAI(base_url=service.url) as client:
        chunks = list(client.chat.completions.create(**first_turn(service, "messages"), stream=True))
    assert len(chunks[0].choices[0].delta.tool_calls) == 2 and chunks[-1].usage.completion_tokens == 20
    service = serve("responses")
    with openai.OpenAI(base_url=service.url) as client, client.responses.stream(**first_turn(service, "input")) as sent:
        assert sent.get_final_response().output_text == "Let me look."
    service = serve("anthropic")
    with (
        anthropic.Anthropic(base_url=service.url) as client,
        client.messages.stream(**first_turn(service, "messages"), max_tokens=9) as sent,
    ):
        assert sent.get_final_message().content[-1].input == {"name": "Alan"}
    with genai.Client(http_options={"base_url": serve("gemini").url}) as client:
        assert [chunk.text for chunk in client.models.generate_content_stream(model="m", contents="Hi")] == ["Hello."]
