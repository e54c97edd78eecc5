"""Whose fault it is when a service does not simply answer."""

from contextlib import suppress

import pytest
from models.providers.strict.services import clerk, is_trial
from models.providers.strict.wire import Refused, Said, require
from support import write_world

from forkyard import Message
from forkyard.core.errors import AttemptError, ContextOverflow, ForkyardError
from forkyard.experiment.evaluation import evaluate
from forkyard.models.registry import Models
from forkyard.rollout.manifest import Plan
from forkyard.rollout.store import FILE, read_run

pytestmark = pytest.mark.asyncio(loop_scope="module")
FORMATS = ["responses", "anthropic", "bedrock", "gemini", "groq"]
HALF = "Your order has been"
NOTHING = Said(thinks=False, tokens=0)
UNFINISHED = {
    "deepseek": [Said(HALF, stop="insufficient_system_resource"), Said(HALF, stop="aborted"), NOTHING],
    "vllm": [Said(HALF, stop="abort")],
    "openrouter-gemini": [Said(HALF, stop="error"), (200, {"error": {"code": 502, "message": "Upstream died."}}, {})],
    "responses": [Said(HALF, stop="failed")],
    "anthropic": [Said(HALF, stop="pause_turn")],
    "gemini": [Said(HALF, stop="OTHER"), Said(stop="MALFORMED_RESPONSE")],
    "bedrock": [Refused("The model took too long.", 408), Refused("The model failed.", 424)],
}
REFUSALS = [
    ("openai-chat", Said(stop="content_filter")),
    ("responses", Said("I will not.", stop="refusal")),
    ("responses", Said(stop="content_filter")),
    ("anthropic", Said(stop="refusal", thinks=False, tokens=0)),
    ("bedrock", Said("Blocked.", stop="guardrail_intervened")),
    ("bedrock", Said(stop="content_filtered", thinks=False)),
    ("gemini", Said(stop="SAFETY")),
    ("gemini", Said(stop="blocked prompt", tokens=0)),
    ("azure", Refused("The response was filtered due to the prompt.", code="content_filter", param="prompt")),
]
BAD_CALLS = [
    ("groq", Refused("Failed to call a function.", code="tool_use_failed", failed_generation='<function=cancel{"id"')),
    ("groq", Refused("Failed to call a function.", code="tool_use_failed", failed_generation="")),
    ("vllm", Said('<tool_call>\n{"name": "cancel", "arguments": {"id": 445}\n</tool_call>')),
    ("vllm", Said(calls=[("cancel", '{"id": ')])),
    ("responses", Said(calls=[("cancel", '{"id": ')])),
    ("gemini", Said(stop="MALFORMED_FUNCTION_CALL")),
    ("bedrock", Said(stop="malformed_tool_use")),
]
OVERLOADED_EVENT = (
    b'event: error\ndata: {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}\n\n'
)
OVER_THE_MINUTE = Refused(
    "Request too large for model `m` on tokens per minute (TPM): Limit 8000, Requested 9000, please reduce your "
    "message size and try again.",
    413,
    type="tokens",
    code="rate_limit_exceeded",
)


def raising(refused):
    def policy(asked):
        raise refused

    return policy


@pytest.mark.parametrize(("name", "reply"), [(name, one) for name, many in UNFINISHED.items() for one in many])
async def test_an_unfinished_reply_is_asked_for_again(serve, run, name, reply):
    (service := serve(name)).at_step(2, reply)
    episode = await run(service.settings())
    assert (episode.cause, episode.outcome, len(service.played)) == ("", "pass", 4)


@pytest.mark.parametrize("last_event", [b"", OVERLOADED_EVENT], ids=["silently", "with an error"])
async def test_a_stream_that_breaks_off_is_asked_for_again(serve, run, last_event):
    def break_off(request):
        status, body, headers = service.answer(request)
        if len(service.played) == 2:
            body = body[: body.rindex(b"event: content_block_stop")] + last_event
        return status, body, headers

    (service := serve("anthropic")).respond = break_off
    service.at_step(2, Said(HALF))
    episode = await run(service.settings(max_tokens=64_000))  # the SDK streams whatever may take this long
    assert (episode.cause, episode.outcome, len(service.played)) == ("", "pass", 4)


async def test_a_reply_that_is_never_finished_is_an_error_that_names_the_cause(serve, run):
    (service := serve("deepseek")).at_step(2, *[UNFINISHED["deepseek"][0]] * 1000)
    episode = await run(service.settings(), retries=0)
    assert episode.outcome == "error" and "insufficient_system_resource" in episode.cause


@pytest.mark.parametrize("name", FORMATS)
async def test_an_empty_reply_with_counted_tokens_is_the_models_own(serve, run, name):
    (service := serve(name)).at_step(2, Said(thinks=False, tokens=2))
    episode = await run(service.settings())
    assert (episode.outcome, episode.ended_by, len(service.played)) == ("fail", "agent", 2)


@pytest.mark.parametrize(("name", "reply"), REFUSALS)
async def test_a_refusal_is_graded_and_counted_by_name(serve, run, name, reply):
    (service := serve(name)).at_step(2, reply)
    episode = await run(service.settings())
    assert (episode.error, episode.outcome, episode.ended_by, len(service.played)) == (None, "fail", "refusal", 2)


@pytest.mark.parametrize(("name", "reply"), BAD_CALLS)
async def test_a_call_that_the_service_could_not_read_is_a_rejected_step(serve, run, name, reply):
    (service := serve(name)).at_step(2, reply)
    episode = await run(service.settings())
    assert (episode.cause, episode.outcome) == ("", "pass")
    assert [bool(step.action.malformed) for step in episode.steps if step.observation.rejected] == [True]


async def test_a_request_above_the_tokens_of_a_minute_is_an_error_and_no_overflow(serve, run):
    (service := serve("groq")).at_step(2, *[OVER_THE_MINUTE] * 1000)
    episode = await run(service.settings())
    assert episode.outcome == "error" and "tokens per minute" in episode.cause


@pytest.mark.parametrize("name", [*FORMATS, "gemini-chat", "cerebras", "mistral", "openrouter-claude", "vllm"])
async def test_a_conversation_that_outgrows_the_window_is_graded_as_it_stands(serve, run, name):
    def shrink_the_window(asked):
        service.context = service.context if is_trial(asked) else asked.tokens()
        return clerk(asked)

    (service := serve(name)).policy = shrink_the_window
    episode = await run(service.settings())
    assert (episode.error, episode.outcome, episode.ended_by, len(episode.steps)) == (None, "fail", "context", 2)


@pytest.mark.parametrize(
    ("name", "context", "max_tokens"), [("vllm", 4096, 4096), ("vllm", 4200, 4096), ("anthropic", 110, None)]
)
async def test_a_model_that_never_ran_has_no_score(serve, run, tmp_path, name, context, max_tokens):
    (service := serve(name)).context = context
    with suppress(ForkyardError):  # if even the trial call does not fit
        assert (await run(service.settings(max_tokens=max_tokens))).outcome == "error"
    assert service.refused and not service.played and not scores(tmp_path / "run")


def scores(folder):
    if not (folder / FILE).exists():
        return []
    with read_run(folder, unstarted=True) as store:
        return [episode.outcome for episode in store.episodes() if episode.verdict]


def words(count):
    return " ".join(["the order was sent"] * (count // 4))


@pytest.mark.parametrize("provider", ["ollama", "openai"])
async def test_a_prompt_that_was_cut_in_silence_is_an_overflow(serve, provider):
    (service := serve("ollama")).context = 4096
    messages = [Message(role="system", content="Rules.")]
    async with Models(0) as models:
        model = models.open(service.settings(name=f"{provider}/qwen3:8b"))
        for _ in range(3):
            messages.append(Message(role="user", content=words(1000)))
            messages.append((await model.complete(messages)).message)
        with pytest.raises(ContextOverflow):  # only the oldest message is dropped
            await model.complete([*messages, Message(role="user", content=words(1000))])
        with pytest.raises((ContextOverflow, AttemptError)):
            await model.complete([Message(role="user", content=words(5000))])


async def test_a_first_prompt_that_was_cut_in_silence_has_no_score(serve, tmp_path):
    (service := serve("ollama")).context = 4096
    world = write_world(tmp_path / "world", policy=words(5000))
    await evaluate(Plan(world=str(world), model=service.settings()), tmp_path / "run")
    with read_run(tmp_path / "run") as store:
        assert store.outcomes("a") == {0: "error"}


@pytest.mark.parametrize(
    ("name", "refused"),
    [
        ("anthropic", Refused("Overloaded", 529)),
        ("responses", Refused("Rate limit reached.", 429, code="rate_limit_exceeded")),
        ("groq", Refused("Service unavailable.", 503)),
        ("gemini", Refused("You exceeded your current quota, please check your plan and billing details.", 429)),
        ("bedrock", Refused("Too many tokens, please wait before trying again.", 429)),
    ],
)
async def test_an_outage_of_ninety_seconds_is_waited_out_at_the_request(serve, run, clock, name, refused):
    def policy(asked):
        if not is_trial(asked) and asked.texts("result") and clock.now < 90:
            raise refused
        return clerk(asked)

    (service := serve(name)).policy = policy
    episode = await run(service.settings())
    first_requests = [asked for asked in service.played if not asked.texts("result")]
    assert (episode.cause, episode.outcome, len(first_requests)) == ("", "pass", 1)
    assert 90 <= clock.now < 180


@pytest.mark.parametrize("name", FORMATS)
async def test_a_server_that_takes_no_connections_for_ninety_seconds_is_waited_for(serve, clock, name):
    service, hello = serve(name), [Message(role="user", content="Hello.")]
    async with Models(Plan(world="orders").retries) as models:
        model = models.open(service.settings())
        await model.complete(hello)
        service.stop_listening()
        clock.alarms[90] = service.listen_again
        assert (await model.complete(hello)).message.content == "Hello."
    assert (clock.now >= 90, len(service.requests)) == (True, 2)


@pytest.mark.parametrize("name", [*FORMATS, "azure", "openrouter-claude", "gemini-chat"])
async def test_a_wrong_key_stops_the_run_before_any_attempt(serve, run, set_keys, name):
    service = serve(name)
    set_keys("a-wrong-key")
    with pytest.raises(ForkyardError, match=r"API key|x-api-key|security token"):
        await run(service.settings())
    assert len(service.requests) == 1


@pytest.mark.parametrize(
    ("name", "refused"),
    [
        ("responses", Refused("You exceeded your current quota.", 429, code="insufficient_quota")),
        ("openai-chat", Refused("You exceeded your current quota.", 429, code="insufficient_quota")),
        ("anthropic", Refused("Your credit balance is too low.")),
        ("openrouter-claude", Refused("Insufficient credits.", 402)),
    ],
)
async def test_an_exhausted_quota_stops_the_run_at_once(serve, run, name, refused):
    (service := serve(name)).policy = raising(refused)
    with pytest.raises(ForkyardError, match=refused.message):
        await run(service.settings())
    assert len(service.requests) == 1


@pytest.mark.parametrize("role", ["model", "user_model", "judge_model"])
@pytest.mark.parametrize("name", ["responses", "anthropic"])
async def test_a_temperature_that_any_roles_model_refuses_stops_the_run(serve, run, name, role):
    service, others = serve(name), serve("groq")
    models = dict.fromkeys(["model", "user_model", "judge_model"], others.settings())
    with pytest.raises(ForkyardError, match="temperature"):
        await run(**models | {role: service.settings(temperature=0.3)}, task="talk")
    assert not service.played and not others.played


async def test_a_second_turn_that_is_always_refused_stops_the_run(serve, run):
    def policy(asked):
        require(not asked.texts("result"), "The template knows no role 'tool'.")
        return clerk(asked)

    (service := serve("vllm")).policy = policy
    with pytest.raises(ForkyardError, match="no role 'tool'"):
        await run(service.settings())
    assert not service.played


async def test_a_model_that_takes_tools_only_through_responses_stops_the_run_at_another_address(serve, run):
    service = serve("responses")
    with pytest.raises(ForkyardError, match="/v1/responses"):
        await run(service.settings(name="openai/gpt-5.6"))
    assert not service.played


async def test_a_run_that_preflight_stops_is_an_error_and_not_bad_input(serve, run, set_keys):
    set_keys("a-wrong-key")
    with pytest.raises(AttemptError, match="preflight"):
        await run(serve("groq").settings())
