"""The official clients against the proxy. They validate strictly here, so a missing or mistyped field fails."""

import asyncio
import json
from contextlib import AsyncExitStack

import anthropic
import httpx2
import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from support import call

from forkyard import AttemptError, Message, ModelSettings, ToolCall
from forkyard.core.errors import ContextOverflow
from forkyard.core.messages import Completion, Usage
from forkyard.models.registry import Models
from forkyard.wire.listening import listening
from forkyard.wire.proxy.recorder import RecordingProxy

SCHEMA = {"type": "object", "properties": {"q": {"type": "string"}}}
IMAGE, ASK = "data:image/png;base64,AAAA", [{"role": "user", "content": "Go."}]
CALLS = (call("find", q="é").model_copy(update={"id": "own_1"}), call("find", q="b").model_copy(update={"id": "own_2"}))
RICH = Message(role="assistant", content="Looking.", reasoning="Hm.", tool_calls=CALLS, signed=({"type": "thinking"},))
PLAIN = Message(role="assistant", content="Done.")


class Upstream:
    def __init__(self, *replies):
        self.replies, self.asked = list(replies), []

    async def complete(self, messages, tools=(), seed=None):
        self.asked.append((messages, tools))
        if isinstance(reply := self.replies.pop(0), Exception):
            raise reply
        return Completion(message=await reply() if callable(reply) else reply, usage=Usage(input=9, output=2, cached=4))


@pytest.fixture
async def proxy():
    async with AsyncExitStack() as stack:

        async def start(*replies, model=None, sees_images=True):
            recorder = RecordingProxy(model or Upstream(*replies), sees_images)
            recorder.url = url = f"http://127.0.0.1:{await stack.enter_async_context(listening(recorder))}"
            options = {"api_key": recorder.token, "max_retries": 0, "_strict_response_validation": True}
            recorder.openai = await stack.enter_async_context(openai.AsyncOpenAI(base_url=f"{url}/v1", **options))
            recorder.anthropic = await stack.enter_async_context(anthropic.AsyncAnthropic(base_url=url, **options))
            return recorder

        yield start


async def over_chat(proxy, stream):
    async def ask(messages):
        request = {
            "model": "m",
            "messages": messages,
            "tools": [{"type": "function", "function": {"name": "find", "parameters": SCHEMA}}],
        }
        if not stream:
            return await proxy.openai.chat.completions.create(**request)
        state = ChatCompletionStreamState()
        async for chunk in await proxy.openai.chat.completions.create(
            **request, stream=True, stream_options={"include_usage": True}
        ):
            state.handle_chunk(chunk)
        return state.get_final_completion()

    first = await ask(ASK)
    said = first.choices[0].message
    assert (first.choices[0].finish_reason, first.usage.total_tokens, said.reasoning_content) == (
        "tool_calls",
        11,
        "Hm.",
    )
    results = [{"role": "tool", "tool_call_id": one.id, "content": "ok"} for one in said.tool_calls]
    last = await ask([*ASK, said.model_dump(), *results])
    return (
        said.content,
        [json.loads(one.function.arguments) for one in said.tool_calls],
        last.choices[0].message.content,
    )


async def over_responses(proxy, stream):
    async def ask(items):
        request = {"model": "m", "input": items, "tools": [{"type": "function", "name": "find", "parameters": SCHEMA}]}
        if not stream:
            return await proxy.openai.responses.create(**request)
        async with proxy.openai.responses.stream(**request) as events:
            return await events.get_final_response()

    first = await ask("Go.")
    assert (first.output[0].summary[0].text, first.usage.input_tokens_details.cached_tokens) == ("Hm.", 4)
    results = [{"type": "function_call_output", "call_id": one.call_id, "output": "ok"} for one in first.output[2:]]
    last = await ask([*ASK, *(item.model_dump(warnings=False) for item in first.output), *results])
    return first.output_text, [json.loads(one.arguments) for one in first.output[2:]], last.output_text


async def over_messages(proxy, stream):
    async def ask(messages):
        request = {
            "model": "m",
            "max_tokens": 99,
            "messages": messages,
            "tools": [{"name": "find", "input_schema": SCHEMA}],
        }
        if not stream:
            return await proxy.anthropic.messages.create(**request)
        async with proxy.anthropic.messages.stream(**request) as events:
            return await events.get_final_message()

    first = await ask(ASK)
    assert (first.stop_reason, first.content[0].thinking, first.usage.input_tokens) == ("tool_use", "Hm.", 5)
    results = [{"type": "tool_result", "tool_use_id": one.id, "content": "ok"} for one in first.content[2:]]
    last = await ask([*ASK, {"role": "assistant", "content": first.content}, {"role": "user", "content": results}])
    return first.content[1].text, [one.input for one in first.content[2:]], last.content[0].text


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("converse", [over_chat, over_responses, over_messages])
async def test_each_client_reads_the_replies_and_its_echo_is_the_recorded_one(proxy, converse, stream):
    recorder = await proxy(RICH, PLAIN)
    assert await converse(recorder, stream) == ("Looking.", [{"q": "é"}, {"q": "b"}], "Done.")
    messages, tools = recorder.model.asked[1]
    assert messages[1] is RICH and [message.tool_call_id for message in messages[2:]] == ["own_1", "own_2"]
    assert (tools[0].parameters, len(recorder.transcript.turns)) == (SCHEMA, 6)


@pytest.mark.parametrize("stream", [False, True])
async def test_namespaces_custom_tools_and_late_instructions(proxy, stream):
    calls = (call("mcp__world__find", q="a"), call("patch", input="*** x"), ToolCall.from_json("patch", "{oops"))
    recorder = await proxy(Message(role="assistant", tool_calls=calls), PLAIN)
    tools = [
        {
            "type": "namespace",
            "name": "mcp__world",
            "tools": [{"type": "function", "name": "find", "parameters": SCHEMA}],
        },
        {"type": "custom", "name": "patch", "format": {"type": "grammar", "syntax": "lark", "definition": "start: X"}},
        {"type": "web_search"},
    ]
    items = [{"role": "developer", "content": "First."}, *ASK, {"role": "developer", "content": "Late."}]
    reply = await recorder.openai.responses.create(model="m", input=items, tools=tools, temperature=0, stream=stream)
    found, patch, broken = ([event async for event in reply][-1].response if stream else reply).output
    assert (found.namespace, found.name, patch.type, patch.input) == ("mcp__world", "find", "custom_tool_call", "*** x")
    assert broken.input == "{oops"
    messages, offered = recorder.model.asked[0]
    assert [(m.role, m.content) for m in messages] == [("system", "First."), ("user", "Go."), ("user", "Late.")]
    assert [tool.name for tool in offered] == ["mcp__world__find", "patch"] and "start: X" in str(offered[1])
    assert recorder.transcript.left_out == {"the tool web_search", "the setting temperature"}
    await recorder.openai.responses.create(model="m", input=[*items, found, patch, broken], tools=tools)
    assert recorder.model.asked[1][0][3].tool_calls == calls


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
async def test_images_reach_either_upstream(proxy, endpoint, provider):
    endpoint.respond = lambda request: (400, {}, {})
    picture = {"type": "input_image", "image_url": IMAGE}
    items = [
        {"role": "user", "content": [picture]},
        {"type": "function_call", "call_id": "c", "name": "look", "arguments": "{}"},
    ]
    items.append({"type": "function_call_output", "call_id": "c", "output": [picture]})
    async with Models(0) as models:
        recorder = await proxy(model=models.open(ModelSettings(name=f"{provider}/m", base_url=endpoint.url)))
        with pytest.raises(openai.InternalServerError):
            await recorder.openai.responses.create(model="m", input=items)
    sent = endpoint.requests[0]["messages"]
    assert [message["role"] for message in sent if "AAAA" in str(message)] == ["user", "user"]
    blind = await proxy(PLAIN, sees_images=False)
    await blind.openai.responses.create(model="m", input=items)
    assert blind.transcript.left_out == {"images"}


async def test_what_is_left_out_is_reported_and_a_namespace_keeps_its_description(proxy):
    recorder = await proxy(PLAIN)
    tools = [{"type": "namespace", "name": "n", "description": "Ours.", "tools": [{"type": "function", "name": "f"}]}]
    await recorder.openai.responses.create(model="m", input="Go.", tools=tools, parallel_tool_calls=False, store=False)
    assert recorder.transcript.left_out == {"the setting parallel_tool_calls"}
    assert "Ours." in recorder.model.asked[0][1][0].description
    with pytest.raises(openai.BadRequestError, match="conversation"):
        await recorder.openai.responses.create(model="m", input="Go.", conversation="c")
    assert [model.id async for model in recorder.openai.models.list()] == ["forkyard"]


async def test_a_refusal_is_marked_in_a_streamed_response(proxy):
    class Refusing:
        async def complete(self, messages, tools=(), seed=None):
            return Completion(message=Message(role="assistant", content="I will not."), refusal="refusal")

    client = (await proxy(model=Refusing())).openai
    whole = await client.responses.create(model="m", input="Go.")
    async with client.responses.stream(model="m", input="Go.") as stream:
        events = {event.type: event async for event in stream}
        streamed = await stream.get_final_response()
    assert events["response.refusal.delta"].delta == events["response.refusal.done"].refusal == "I will not."
    assert "response.output_text.delta" not in events
    for response in (whole, streamed):
        assert [(part.type, part.refusal) for part in response.output[0].content] == [("refusal", "I will not.")]


async def test_refusals(proxy):
    recorder = await proxy(ContextOverflow("too long"), AttemptError("down"))
    with pytest.raises(openai.AuthenticationError):
        await recorder.openai.with_options(api_key="another").chat.completions.create(model="m", messages=ASK)
    with pytest.raises(openai.BadRequestError, match="cannot read"):
        await recorder.openai.chat.completions.create(model="m", messages=[{"role": "robot"}])
    with pytest.raises(openai.BadRequestError, match="maximum context length") as overflow:
        await recorder.openai.chat.completions.create(model="m", messages=ASK)
    assert overflow.value.code == "context_length_exceeded" and not recorder.ended.is_set()
    with pytest.raises(anthropic.APIStatusError, match="down"):
        await recorder.anthropic.messages.create(model="m", max_tokens=9, messages=ASK)
    assert recorder.ended.is_set()


async def test_a_reply_to_a_client_that_has_gone_is_lost(proxy):
    asked, gone = asyncio.Event(), asyncio.Event()

    async def slow():
        asked.set()
        await gone.wait()
        return PLAIN

    recorder = await proxy(slow)
    async with httpx2.AsyncClient(headers={"x-api-key": recorder.token}) as http:
        asking = asyncio.create_task(http.post(f"{recorder.url}/v1/chat/completions", json={"messages": ASK}))
        await asked.wait()
        asking.cancel()
        await asyncio.wait([asking])
    await asyncio.sleep(0.2)
    gone.set()
    await asyncio.sleep(0.2)
    assert [turn.lost for turn in recorder.transcript.turns if turn.sampled] == [True]
