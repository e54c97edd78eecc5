"""The real SDKs against a server on loopback."""

import asyncio
import json
from email.utils import formatdate
from time import time

import pytest
from support import Scripted, call, forkyard

from forkyard import AttemptError, BadInput, Message, ModelSettings, Plan, ToolCall, evaluate, report
from forkyard.core.errors import ContextOverflow, PermanentError
from forkyard.core.messages import ToolSpec, Usage
from forkyard.core.schemas import resolve
from forkyard.models.endpoint import RateLimiter
from forkyard.models.formats import FORMATS
from forkyard.models.hosted.schemas import portable
from forkyard.models.preflight import preflight
from forkyard.models.registry import Models
from forkyard.rollout.log import MeteredModel

HELLO = [Message(role="user", content="Hello.")]
TOOLS = [ToolSpec(name="find", parameters={"type": "object", "properties": {}})]


class FakeTime:
    """Sleeping moves the clock, once all that are awake have had their turn."""

    now = 0.0

    async def sleep(self, seconds):
        until = self.now + seconds
        await asyncio.sleep(0.02)
        self.now = max(self.now, until)


@pytest.fixture
def clock():
    return FakeTime()


@pytest.fixture
async def connect(endpoint, clock):
    async with Models(0) as models:
        limiter = RateLimiter(lambda: clock.now, clock.sleep)
        models.limiters.default_factory = lambda: limiter

        def connect(provider="openai", retries=2, **settings):
            models.retries = retries
            return models.open(ModelSettings(**{"name": f"{provider}/m", "base_url": endpoint.url} | settings))

        yield connect


def error(status, message="no", **headers):
    return status, {"error": {"message": message}}, {key.replace("_", "-"): value for key, value in headers.items()}


async def test_attempts_that_take_turns_each_send_their_own_tools(endpoint, connect):
    endpoint.respond = lambda _: "Hi."
    model = connect()
    schemas = [{"type": "object", "properties": {"id": {"type": kind}}} for kind in ("string", "integer")]
    turns = [ToolSpec(name="find", parameters=schema) for schema in schemas] * 2
    for tool in turns:
        await model.complete(HELLO, [tool])
    assert [request["tools"] for request in endpoint.requests] == [[tool.to_chat()] for tool in turns]


async def test_chat_completions_both_ways(endpoint, connect):
    broken = {"id": "", "function": {"name": "fi nd", "arguments": '{"a": '}}
    endpoint.respond = lambda _: {"content": "<think>Hm.</think>Hi \ud83d", "tool_calls": [broken, broken]}
    model = connect(temperature=0, max_tokens=9, extra_body={"top_k": 1})
    completion = await model.complete(HELLO, TOOLS)
    reply = completion.message
    assert (reply.reasoning, reply.content, completion.usage) == ("Hm.", "Hi ?", Usage(input=1000, output=100))
    assert len({one.id for one in reply.tool_calls if one.malformed}) == 2
    await model.complete([*HELLO, reply])
    first, second = endpoint.requests
    assert (first["temperature"], first["max_tokens"], first["top_k"], first["tools"]) == (
        0,
        9,
        1,
        [TOOLS[0].to_chat()],
    )
    assert "top_p" not in first and "tools" not in second
    assert second["messages"][1]["tool_calls"][0]["function"] == {"name": "fi_nd", "arguments": "{}"}


async def test_anthropic_messages_both_ways(endpoint, connect):
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
    uses = [{"type": "tool_use", "id": id, "name": "find", "input": {"a": 1}} for id in "xy"]
    usage = {"input_tokens": 5, "output_tokens": 2, "cache_read_input_tokens": 10}
    endpoint.respond = lambda _: (200, {"content": [thinking, *uses], "usage": usage, "stop_reason": "tool_use"}, {})
    model, opening = connect("anthropic", temperature=0.5), [Message(role="system", content="Rules."), *HELLO]
    completion = await model.complete(opening, TOOLS)
    assert completion.message.tool_calls[0] == ToolCall(name="find", arguments={"a": 1}, id="x")
    assert completion.usage == Usage(input=15, output=2, cached=10)
    results = [Message(role="tool", content="r", tool_call_id=id, rejected=id == "y") for id in "xy"]
    await model.complete([*opening, completion.message, *results, Message(role="assistant"), *HELLO], TOOLS)
    sent = endpoint.requests[1]
    assert (sent["path"], sent["system"][0]["text"], sent["temperature"]) == ("/v1/messages", "Rules.", 0.5)
    assert sent["messages"][1]["content"] == [thinking, *uses]
    assert [(block["tool_use_id"], block["is_error"]) for block in sent["messages"][2]["content"]] == [
        ("x", False),
        ("y", True),
    ]
    assert sent["messages"][3]["content"][0]["text"]


async def test_a_rate_limit_is_waited_out_by_everyone_without_using_retries(endpoint, connect, clock):
    times = []
    endpoint.respond = lambda _: times.append(clock.now) or ("Hi." if clock.now >= 60 else error(429, retry_after=10))
    first, second = connect(retries=1), connect(retries=1, name="openai/other")
    waiting = asyncio.create_task(first.complete(HELLO))
    while not first.endpoint.limiter.opens:
        await asyncio.sleep(0)
    replies = await asyncio.gather(waiting, *(second.complete(HELLO) for _ in range(4)))
    assert {reply.message.content for reply in replies} == {"Hi."}
    assert times[0] == 0 and min(times[1:]) >= 10


@pytest.mark.parametrize("header", [{"retry_after_ms": 30_000}, {"retry_after": "date"}])
async def test_other_spellings_of_retry_after(endpoint, connect, clock, header):
    header = {key: formatdate(time() + 40, usegmt=True) if value == "date" else value for key, value in header.items()}
    endpoint.respond = lambda _: "Hi." if len(endpoint.requests) > 1 else error(503, **header)
    await connect().complete(HELLO)
    assert 25 < clock.now < 45


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
@pytest.mark.parametrize(
    ("reply", "retries", "raised", "requests"),
    [
        (error(500), 2, AttemptError, 3),
        (error(500), 0, AttemptError, 1),
        (error(429, retry_after=1), 0, AttemptError, 1),
        (error(408), 1, AttemptError, 2),
        (error(429, retry_after=86400), 2, PermanentError, 1),
        (error(401), 2, PermanentError, 1),
        (error(400, "This model's maximum context length is 8 tokens"), 2, ContextOverflow, 1),
        (error(400, "prompt is too long: 9 tokens"), 2, ContextOverflow, 1),
        ((200, b"<html>", {"content-type": "text/html"}), 1, AttemptError, 2),
        ((200, {"choices": [{"finish_reason": "error", "message": {}}]}, {}), 1, AttemptError, 2),
        ((200, {"choices": []}, {}), 1, AttemptError, 2),
    ],
)
async def test_failures_by_cause(endpoint, connect, provider, reply, retries, raised, requests):
    endpoint.respond = lambda _: reply
    with pytest.raises(raised) as caught:
        await connect(provider, retries).complete(HELLO)
    assert (caught.type, len(endpoint.requests)) == (raised, requests)


async def test_a_key_is_sent_but_never_repeated(endpoint, connect, monkeypatch):
    monkeypatch.setenv("MINE", "very-private")
    endpoint.respond = lambda request: error(401, f"{request['headers']['authorization']} {request['path']}")
    with pytest.raises(AttemptError, match=r"Bearer \[secret\] /v1/chat/completions\?token=\[secret\]") as caught:
        await connect(key_env="MINE", base_url=f"{endpoint.url}?token=also-private").complete(HELLO)
    assert "private" not in str(caught.value)


def test_a_missing_key_is_named_before_any_call():
    with pytest.raises(BadInput, match="OPENAI_API_KEY"):
        Models(0).open(ModelSettings(name="openai/m"))


async def test_preflight_stops_on_a_parser_mismatch_and_only_warns_of_a_passing_failure():
    assert await preflight(Scripted(call("ping", word="hello"), "Done."), "agent", True) is None
    with pytest.raises(PermanentError, match="parser mismatch"):
        await preflight(Scripted('```json\n{"name": "ping", "arguments": {}}\n```', "Done."), "agent", True)
    assert "down" in await preflight(Scripted(AttemptError("down")), "judge", False)
    with pytest.raises(PermanentError, match="down"):
        await preflight(Scripted(AttemptError("down")), "judge", True)


def test_a_key_in_the_extra_body_is_sent_and_not_stored(endpoint, tmp_path):
    body = {"api_key": "hush-1", "headers": {"Authorization": "hush-2"}, "stop_token": "x"}
    model = ["--model", "openai/m", "--base-url", endpoint.url, "--extra-body", json.dumps(body)]
    for _ in range(2):
        forkyard("eval", "orders", "--task", "cancel-ada", *model, "--out", tmp_path)
    stored = (tmp_path / "run.db").read_bytes()
    assert endpoint.requests[-1]["api_key"] == "hush-1" and b"hush" not in stored and b"stop_token" in stored


@pytest.mark.parametrize(
    ("provider", "parts"),
    [
        ("openai", [("text", "Hm.</think>Hi")]),
        ("openai", [("reasoning", "Hm."), ("text", "Hi")]),
        ("anthropic", [("text", "<thinking>Hm.</thinking>"), ("text", "Hi")]),
    ],
)
async def test_reasoning_is_not_a_replys_content(endpoint, connect, provider, parts):
    message = {"role": "assistant", "content": [{"type": kind, "text": text} for kind, text in parts]}
    body = message | {"choices": [{"message": message}], "usage": {"input_tokens": 1, "output_tokens": 1}}
    body["stop_reason"] = "end_turn"
    endpoint.respond = lambda _: (200, body, {})
    assert (await connect(provider).complete(HELLO)).message.content == "Hi"


async def test_a_model_that_refuses_images_gets_the_text_with_one_warning(endpoint, connect, caplog):
    endpoint.respond = lambda r: error(400, "m is not a multimodal model") if "image_url" in str(r) else "Hi."
    model, shown = connect(), [Message(role="user", content="Look.", images=("data:image/png;base64,AAAA",))]
    assert [(await model.complete(shown)).message.content for _ in range(2)] == ["Hi.", "Hi."]
    assert (len(endpoint.requests), caplog.text.count("sees no images")) == (3, 1)


@pytest.mark.parametrize(
    "text",
    ["<tool_call>find<arg_key>a</arg_key><arg_value>x</arg_value></tool_call>", '[TOOL_CALLS]find[ARGS]{"a": "x"}'],
)
async def test_a_right_call_that_comes_back_as_text_is_read_in_its_own_format(endpoint, connect, text):
    endpoint.respond = lambda _: text
    [made] = (await connect().complete(HELLO, TOOLS)).message.tool_calls
    assert (made.name, made.arguments, made.malformed) == ("find", {"a": "x"}, None)


async def test_a_reply_with_no_reason_to_stop_is_unfinished_and_paid_for(endpoint, connect):
    body = {"content": [{"type": "text", "text": "Your refund is 4"}], "usage": {"input_tokens": 5, "output_tokens": 2}}
    endpoint.respond = lambda _: (200, body, {})
    usage = {}
    with pytest.raises(AttemptError, match="did not finish"):
        await MeteredModel(connect("anthropic"), "agent", usage, 0).complete(HELLO)
    assert usage == {"agent": Usage(input=15, output=6)}


async def test_a_filtered_prompt_costs_nothing_and_a_cost_limit_goes_on(endpoint, tmp_path):
    endpoint.respond = lambda _: (400, {"error": {"code": "content_filter"}}, {})
    model = ModelSettings(name="openai/gpt-5", base_url=endpoint.url)
    await evaluate(Plan(world="orders", tasks=("cancel-ada",), k=2, model=model, max_cost=1), tmp_path)
    result = report(tmp_path)
    assert (result.failed, result.refusals, result.cost) == (2, {"content_filter": 2}, 0)


async def test_thinking_in_a_list_of_parts_goes_back_as_it_came(endpoint, connect):
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}, {"type": "text", "text": "Hi"}]
    endpoint.respond = lambda _: {"content": parts}
    reply = (await connect().complete(HELLO)).message
    await connect().complete([*HELLO, reply, *HELLO])
    assert (reply.reasoning, reply.content) == ("Hm.", "Hi")
    assert endpoint.requests[1]["messages"][1] == {"role": "assistant", "content": parts}


def test_a_reference_into_a_part_that_moves_still_resolves():
    first = {"properties": {"a": {"type": "integer", "required": True}}}
    sent = portable({"properties": None, "anyOf": [first, {"properties": {"b": {"$ref": "#/anyOf/0/properties/a"}}}]})
    assert sent["properties"]["a"] == resolve(sent["properties"]["b"]["$ref"], sent) == {"type": "integer"}


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#/definitions/N"},
        {"allOf": [{"$ref": "#/definitions/N"}]},
        {"enum": [1, 2]},
        {"$ref": "#/definitions/Loop"},
    ],
)
def test_a_value_written_as_text_takes_its_type_from_any_form_of_schema(schema):
    loop = {"anyOf": [{"$ref": "#/definitions/Loop"}, {"const": 2}]}
    root = {"properties": {"n": schema}, "definitions": {"N": {"type": "integer"}, "Loop": loop}}
    text = "<tool_call><function=f><parameter=n>2</parameter></function></tool_call>"
    assert FORMATS["qwen-xml"].read(text, [ToolSpec(name="f", parameters=root)])[1][0].arguments == {"n": 2}


def test_a_setting_that_the_model_would_not_read_is_refused():
    for fields, cause in [
        ({"name": "gemini/gemini-3.8-flash", "temperature": 0.3}, "does not read --temperature"),
        ({"name": "gemini/gemini-3.8-flash", "extra_body": {"seed2": 1}}, "does not read 'seed2'"),
        ({"name": "openai/m", "call_format": "hermes"}, "--call-format"),
    ]:
        with pytest.raises(BadInput, match=cause):
            Models(0).open(ModelSettings(**fields, base_url="http://127.0.0.1:1"))
