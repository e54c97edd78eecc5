import asyncio
import json
import os
from contextlib import suppress

import pytest
from openai import OpenAI
from support import ROOT, Scripted, call, forkyard, play, solution

from forkyard import BadInput
from forkyard.agents.registry import load_agent
from forkyard.agents.session import FunctionAgent
from forkyard.rollout.config import RolloutConfig

INSERT = {"query": "insert into t (v) values (1)"}


@pytest.fixture
async def attempt(make_world):
    task = {"id": "a", "query": "Add one.", "user": "u", "solution": solution(INSERT["query"]), "says": ["added"]}
    world = await make_world(tasks=[task], tools="import os\n@tool\ndef die(): os._exit(1)")
    config = {"models": {"user": Scripted("Yes.", "<DONE>")}, "max_steps": 5}
    return lambda function: play(world, world.tasks[0], 0, RolloutConfig(FunctionAgent(function), **config))


def plain(session):
    assert session.say(f"You said: {session.query}") == "Yes."
    session.call("sql", json.dumps(INSERT))
    return "Added."


async def asynchronous(session):
    await session.asay("Sure?")
    await asyncio.gather(session.acall("sql", INSERT), session.acall("sql", {"query": "select 1"}))
    assert await session.asay("Added.") is None


def with_its_own_loop(session):
    asyncio.run(asynchronous(session))


@pytest.mark.parametrize("function", [plain, asynchronous, with_its_own_loop, lambda session: asynchronous(session)])
async def test_a_function_is_an_agent(attempt, function):
    episode = await attempt(function)
    assert (episode.outcome, episode.ended_by, episode.crash) == ("pass", "user", None)
    assert episode.messages[3].tool_calls[0].id == episode.messages[4].tool_call_id


async def test_a_loop_that_swallows_exceptions_still_stops_at_the_limit(attempt):
    def stubborn(session):
        while True:
            with suppress(Exception):
                session.call("sql", {"query": "select 1"})

    episode = await attempt(stubborn)
    assert (episode.outcome, episode.ended_by, len(episode.steps)) == ("fail", "max_steps", 5)


async def test_an_error_that_the_agent_swallows_is_still_an_error(attempt):
    def careless(session):
        with suppress(Exception):
            session.call("die")

    assert "died" in (await attempt(careless)).error.message


@pytest.mark.parametrize("error", [SystemExit(0), asyncio.CancelledError(), None])
async def test_an_exit_a_stray_cancellation_or_its_own_deadline_ends_only_the_attempt(attempt, error):
    async def quitting(session):
        if error:
            raise error
        await asyncio.wait_for(asyncio.sleep(60), 0.01)

    episode = await attempt(quitting)
    assert (episode.outcome, episode.ended_by) == ("fail", "crash")


async def test_a_missing_variable_is_not_the_agents_failure(attempt):
    assert "NOT_SET" in (await attempt(lambda session: os.environ["NOT_SET"])).error.message


async def test_the_agents_own_exception_is_graded(attempt):
    episode = await attempt(lambda session: json.loads("{"))
    assert (episode.outcome, episode.ended_by) == ("fail", "crash")
    assert "JSONDecodeError" in episode.crash


@pytest.mark.parametrize(
    ("status", "error", "acted", "result"),
    [
        (503, {"message": "down"}, True, ("error", None)),
        (401, {"message": "who?"}, True, ("error", None)),
        (400, {"message": "Shorter, please.", "code": "context_length_exceeded"}, True, ("fail", "context")),
        (400, {"message": "context length"}, False, ("error", None)),
    ],
)
async def test_its_endpoints_failure_is_judged_by_cause(attempt, endpoint, status, error, acted, result):
    endpoint.respond = lambda _: (status, {"error": error}, {})

    def wrapping(session):
        if acted:
            session.call("sql", {"query": "select 1"})
        try:
            with OpenAI(base_url=endpoint.url, api_key="k", max_retries=0) as client:
                client.chat.completions.create(model="m", messages=session.messages)
        except Exception as error:
            raise RuntimeError("the framework gave up") from error

    episode = await attempt(wrapping)
    assert (episode.outcome, episode.ended_by) == result


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("tool", "did you mean 'tools'"),
        ("python:json", "write python:MODULE:NAME"),
        ("python:nowhere:agent", "could not be imported"),
        ("python:json:agent", "json has no 'agent'"),
        ("python:json:dump", "must be a function of a session"),
    ],
)
def test_a_bad_name_is_explained(name, message):
    with pytest.raises(BadInput, match=message):
        load_agent(name, [])


def test_the_example_runs_from_the_command_line(endpoint, tmp_path):
    def respond(request):
        last = request["messages"][-1]
        if last["role"] == "user":
            return call("find", name="Ada")
        return call("cancel", id=int(last["content"][6:])) if last["content"].startswith("order") else "Done."

    endpoint.respond = respond
    options = ["--agent", "python:examples/own_agent.py:agent", "--task", "cancel-ada", "-k", 2, "--min-pass", 1]
    env = {"OPENAI_BASE_URL": endpoint.url, "OPENAI_API_KEY": "k", "MODEL": "m"}
    assert (
        json.loads(forkyard("eval", "orders", *options, "--out", tmp_path, "--json", env=env, cwd=ROOT).stdout)[
            "passed"
        ]
        == 2
    )


async def test_reasoning_reaches_neither_the_user_nor_the_agent_nor_says(make_world):
    world = await make_world(tasks=[{"id": "a", "query": "Add.", "user": "u", "solution": [], "says": ["added"]}])
    user, heard = Scripted("I could say <DONE>.</think>Yes.", "<DONE>"), []

    def agent(session):
        heard.append(session.say("<think>Nothing is added.</think>Now?"))
        return "I could say that it is added.</think>Bye."

    episode = await play(world, world.tasks[0], 0, RolloutConfig(FunctionAgent(agent), models={"user": user}))
    assert (heard, user.requests[0][-1].content, episode.cause) == (["Yes."], "Now?", 'did not say "added"')
