"""The episode's rules, on a real FastMCP server."""

import json

import pytest
from support import Scripted, call, forkyard, play

from forkyard.agents.builtin import ToolsAgent
from forkyard.core.messages import Completion, Message
from forkyard.rollout.config import RolloutConfig

pytestmark = pytest.mark.slow
SAW = call("lend", loan={"item": "saw"})


class Chatty(Scripted):
    """Says something beside every call."""

    async def complete(self, messages, tools=(), seed=None):
        message = (await super().complete(messages)).message
        return Completion(message=Message(role="assistant", content="One moment.", tool_calls=message.tool_calls))


async def passes(world, agent, **models):
    episode = await play(world, world.tasks[0], 0, RolloutConfig(ToolsAgent(), {"agent": agent, **models}))
    assert episode.outcome == "pass", episode.error or episode.verdict
    return episode


async def test_the_briefing(shed):
    world = await shed(bot_instructions="Be brief.")
    async with world.open(world.tasks[0], 0) as attempt:
        briefing = attempt.briefing
    assert [(message.role, message.content) for message in briefing.messages()] == [
        ("system", "Help."),
        ("system", "The current date is 2031-03-04 10:30.\nBe brief."),
        ("user", "Lend me a saw."),
    ]
    tools = {tool.name: tool for tool in briefing.tools}
    assert list(tools) == ["alarm", "lend", "hours", "escalate", "search", "run"]
    assert tools["search"].description == "Look it up."
    assert tools["search"].parameters["properties"]["query"] == {"type": "string", "description": "Words."}
    assert list(tools["lend"].parameters["properties"]["loan"]["properties"]) == ["item", "note"]


async def test_reserved_and_unlisted_tools_cannot_be_reached(shed):
    names = ["__reserved__geteffects", "__reserved__init", "__reserved__server_tool", "stocktake"]
    episode = await passes(await shed(), Scripted(*map(call, names), "<DONE>"))
    assert [step.observation.text for step in episode.steps[:-1]] == [
        f"Error: function '{name}' does not exist" for name in names
    ]


async def test_what_a_test_sees(shed):
    body = """
        assert x.effects["shed"]["config"] == {"shelves": ["a", "b"], "rules": {"days": 3, "fee": 1}}
        assert x.init_result == {"shed": {"session": x.session_id}}
        assert [pair.tool_call.name for pair in x.tool_calls] == ["hours", "lend"]
        assert '"count": 1' in x.tool_calls[1].tool_response.content
        assert x.tool_direct_responses == ["We open at 9."]
        assert (x.query(), x.response) == ("Lend me a saw.", "Lent. <DONE>")
        assert x.transcript(2) == "Assistant: Which?\\n\\nUser: The big one.\\n\\nAssistant: Lent. <DONE>"
    """
    world = await shed(
        body, user_context="You want the big one.", init={"shed": {"shelves": ["b"], "rules": {"days": 3}}}
    )
    agent = Scripted(call("hours"), "Which?", SAW, "Lent. <DONE>")
    await passes(world, agent, user=Scripted("The big one."))
    assert agent.requests[1][-1] == Message(role="assistant", content="We open at 9.")


async def test_nothing_runs_beside_an_end_turn_tool(shed):
    body = """
        assert x.effects["shed"]["loans"] == []
        assert [(pair.tool_call.name, pair.tool_response.content) for pair in x.tool_calls] == [("escalate", "")]
        assert x.response == "One moment."
    """
    episode = await passes(await shed(body, user_context="Go on."), Chatty([SAW, call("escalate"), SAW]))
    assert (episode.ended_by, len(episode.steps)) == ("agent", 2)


async def test_the_user_answers_only_so_often_and_cannot_end_it(shed):
    world, user = await shed(user_context="Stall.", max_user_sim_turns=2), Scripted("Hm. <DONE>")
    episode = await passes(world, Scripted("Well?"), user=user)
    assert (episode.ended_by, len(episode.steps), len(user.requests)) == ("max_turns", 3, 2)


@pytest.mark.parametrize(("model", "loans"), [(Scripted, 3), (Chatty, 1)])
async def test_the_agents_limit_counts_calls_and_texts(shed, model, loans):
    world = await shed(f"assert len(x.effects['shed']['loans']) == {loans}", max_agent_sim_turns=3)
    assert (await passes(world, model(SAW))).ended_by == "max_steps"


async def test_a_direct_response_that_cannot_be_filled_is_an_error_for_the_agent(shed):
    scenario = {"world_state": {"shed": None}, "tools": [{"name": "hours", "direct_response": "{closes}"}]}
    episode = await passes(await shed(files={"dataset/scenario/shed.yaml": scenario}), Scripted(call("hours"), "Oh."))
    assert episode.steps[0].observation.text == "Error in function execution"


async def test_history_rebuilds_the_state_in_a_yaml_case(shed):
    lend = {"T": "ToolCall", "name": "lend", "arguments": {"loan": {"item": "axe"}}}
    past = [lend, {"T": "ToolResponse", "name": "lend", "content": "ok"}, lend | {"metadata": {"error": "no"}}]
    code = "def f(x, judge):\n assert (len(x.effects['shed']['loans']), x.tool_calls) == (1, [])\n__tb_test_fn = f"
    case = {"uid": "u", "scenario": "shed", "query": "More.", "history": {"key": "g", "start": 0}, "test_code": code}
    files = {
        "dataset/test_case/a.yaml": {"test_cases": [case]},
        "dataset/test_case/a.meta.yaml": {"$history": {"g": past}},
    }
    episode = await passes(await shed(files=files), Scripted("<DONE>"))
    assert episode.task == "a.yaml:u"
    assert [message.role for message in episode.messages[2:6]] == ["assistant", "tool", "assistant", "user"]


def test_the_command_plays_reports_and_regrades(write_dataset, endpoint, tmp_path):
    root = write_dataset("assert x.effects['shed']['loans']\nassert not judge.text_yesno(x.response, 'Is it rude?')")
    before, run = set(root.rglob("*")), tmp_path / "run"
    endpoint.respond = lambda r: (
        '{"answer": "no"}' if "tools" not in r else SAW if r["messages"][-1]["role"] == "user" else "<DONE>"
    )
    model = ["--model", "openai/m", "--base-url", endpoint.url]
    done = forkyard("eval", f"thinkingbox:{root}", "-o", "search=embedded", *model, "-k", 3, "--out", run)
    assert "embedded BM25" in done.stdout
    assert "(c/n)^k" in done.stdout
    asked = len(endpoint.requests)
    assert "other observations" not in forkyard("regrade", run).stderr
    assert json.loads(forkyard("report", run, "--json").stdout)["passed"] == 3
    assert len(endpoint.requests) == asked
    assert set(root.rglob("*")) == before
