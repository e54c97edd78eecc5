"""Whole conversations with each service. What it sent for its own use has to come back as it came."""

import json

import httpx2
import pytest
from models.providers.strict.services import SERVICES

from forkyard import Message, ModelSettings
from forkyard.agents.builtin import ToolsAgent
from forkyard.experiment.budget import Budget
from forkyard.experiment.designer import Designer
from forkyard.models.registry import Models
from forkyard.rollout.config import RolloutConfig
from forkyard.rollout.runner import Runner
from forkyard.wire.listening import listening
from forkyard.wire.proxy.recorder import RecordingProxy

pytestmark = pytest.mark.asyncio(loop_scope="module")
CACHING = ["anthropic", "bedrock", "openrouter-claude"]


@pytest.mark.parametrize("name", SERVICES)
async def test_a_service_plays_every_role_and_its_stored_episode_goes_on(serve, run, orders, tmp_path, name):
    service = serve(name)
    episode = await run(service.settings(), "talk")
    assert (service.forgotten, episode.cause) == ([], "")
    assert (episode.outcome, episode.ended_by, episode.user_said) == ("pass", "user", ("I am Ada.", "<DONE>"))
    said = [message.content for message in episode.messages if message.role == "assistant"]
    assert said == ["What is your name?", "Let me look.", "", "Done."]
    assert {role: usage.output for role, usage in episode.usage.items()} == {"agent": 80, "user": 40, "judge": 20}
    usage = episode.usage["agent"]
    assert usage.input == sum(asked.tokens() for asked in service.played)
    assert (usage.cached > 0, usage.cache_written > 0) == (name in CACHING, name in CACHING)

    _, world = orders
    async with Models(0) as models:
        config = RolloutConfig(ToolsAgent(), dict.fromkeys(episode.usage, models.open(service.settings())))
        runner, task = Runner(world), world.tasks[1]
        async with runner.resume(task, episode, config, 2) as start:
            branch = await runner.rollout(task, 1, config, start)
        designer = Designer(service.settings(), models, tmp_path, Budget(None))
        assert await designer.reply([Message(role="user", content="Suggest a rule.")]) == "Hello."
    assert (service.forgotten, branch.outcome, len(service.played)) == ([], "pass", 6)
    # DeepSeek's rule for the simulated user's turns can be learnt only from a refusal: one for each model opened.
    assert len(service.refused) <= (2 if name == "deepseek" else 0), service.refused


async def test_openai_with_no_address_is_asked_through_responses(serve, run, monkeypatch):
    service, hosts = serve("responses"), set()

    async def answer_in_process(client, request, **options):
        hosts.add(request.url.host)
        envelope = {"path": request.url.path, "headers": dict(request.headers)}
        status, body, headers = service.answer(json.loads(await request.aread()) | envelope)
        content = body if isinstance(body, bytes) else json.dumps(body)
        headers = {"content-type": "application/json"} | headers
        return httpx2.Response(status, content=content, headers=headers, request=request)

    monkeypatch.setattr(httpx2.AsyncClient, "send", answer_in_process)
    episode = await run(ModelSettings(name="openai/gpt-5.6"), "talk")
    assert (service.refused, service.forgotten, episode.outcome, hosts) == ([], [], "pass", {"api.openai.com"})


@pytest.mark.parametrize("name", ["azure", "responses", "anthropic", "gemini"])
async def test_a_model_whose_name_says_nothing_gets_its_reasoning_back(serve, run, name):
    service = serve(name)
    episode = await run(service.settings(name=f"{name}/my-deployment"))
    assert (service.refused, service.forgotten, episode.outcome) == ([], [], "pass")


@pytest.mark.parametrize("max_tokens", [None, 300])
async def test_a_reasoning_model_takes_tools_on_chat_completions_with_thinking_off(serve, run, max_tokens):
    episode = await run(serve("responses").settings(name="openai/gpt-5.6", thinking="off", max_tokens=max_tokens))
    assert (episode.cause, episode.outcome) == ("", "pass")


@pytest.mark.parametrize("name", ["mistral", "deepseek", "gemini-chat", "openai-chat", "responses", "gemini"])
async def test_an_output_limit_arrives_under_a_name_that_the_service_takes(serve, run, name):
    service = serve(name)
    assert (await run(service.settings(max_tokens=300))).cause == ""
    assert {asked.max_tokens for asked in service.played} == {300}


@pytest.mark.parametrize("name", ["anthropic", "bedrock"])
async def test_self_refine_goes_on_though_the_thinking_is_bound_to_a_review_that_is_gone(serve, run, name):
    episode = await run(serve(name).settings(), agent="self-refine")
    assert (episode.cause, episode.outcome) == ("", "pass")


@pytest.mark.parametrize("name", SERVICES)
async def test_a_harness_that_keeps_only_the_standard_fields_works_behind_the_proxy(serve, name):
    service = serve(name)
    schema = {"type": "object", "properties": {}}
    tools = [{"type": "function", "function": {"name": tool, "parameters": schema}} for tool in ("find", "cancel")]
    messages = [{"role": "system", "content": "Help."}, {"role": "user", "content": "I am Ada. Cancel my order."}]
    async with Models(0) as models:
        recorder = RecordingProxy(models.open(service.settings()), sees_images=True)
        async with httpx2.AsyncClient(
            transport=httpx2.ASGITransport(recorder), base_url="http://proxy", headers={"x-api-key": recorder.token}
        ) as client:
            for result in ("order 445", "ok", None):
                response = await client.post("/v1/chat/completions", json={"messages": messages, "tools": tools})
                assert response.status_code == 200, response.text
                reply = response.json()["choices"][0]["message"]
                messages.append({key: reply[key] for key in ("role", "content", "tool_calls") if key in reply})
                for call in reply.get("tool_calls") or []:
                    messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    assert (service.refused, service.forgotten, reply["content"]) == ([], [], "Done.")


async def test_a_harness_that_marks_what_to_cache_has_it_cached_behind_the_proxy(serve):
    service = serve("anthropic")
    query = {"type": "text", "text": "I am Ada. Cancel my order.", "cache_control": {"type": "ephemeral"}}
    messages, tools = [{"role": "user", "content": [query]}], [{"name": "find", "input_schema": {"type": "object"}}]
    async with Models(0) as models:
        recorder = RecordingProxy(models.open(service.settings()), sees_images=True)
        async with listening(recorder) as port, httpx2.AsyncClient(headers={"x-api-key": recorder.token}) as client:
            for _ in range(2):
                request = {"model": "m", "max_tokens": 99, "messages": messages, "tools": tools}
                reply = (await client.post(f"http://127.0.0.1:{port}/v1/messages", json=request)).json()
                ids = [block["id"] for block in reply["content"] if block["type"] == "tool_use"]
                results = [{"type": "tool_result", "tool_use_id": id, "content": "order 445"} for id in ids]
                messages += [{"role": "assistant", "content": reply["content"]}, {"role": "user", "content": results}]
    assert (service.refused, service.forgotten) == ([], [])
    assert reply["usage"]["cache_read_input_tokens"] == service.asked[0].tokens()
