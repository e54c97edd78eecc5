import base64

import pytest
import servers
from support import call, solution, write_world

from forkyard import Plan, evaluate, report
from forkyard.agents.builtin import SolutionAgent
from forkyard.core.episodes import Episode
from forkyard.rollout.config import RolloutConfig
from forkyard.rollout.runner import Runner
from forkyard.wire.mcp_results import read_error, read_result

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
SERVER = f"""
from mcp import types
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.shared.exceptions import MCPError

server = MCPServer("shop", instructions="Amounts are in cents.")

@server.tool()
def find() -> types.CallToolResult:
    content = [
        types.TextContent(text="Found 1 order."),
        types.ResourceLink(uri="shop://orders/7", name="order", description="The invoice"),
        types.EmbeddedResource(resource=types.TextResourceContents(uri="shop://terms", text="No refunds.")),
        types.ImageContent(data="{PNG}", mime_type="image/jpeg"),
        types.AudioContent(data="AAAA", mime_type="audio/wav"),
    ]
    return types.CallToolResult(content=content, structured_content={{"id": 7}})

@server.tool()
def names() -> list[str]:
    return ["Ann", "Bo"]

@server.tool()
def order() -> dict[str, int]:
    return {{"id": 7}}

@server.tool()
def fail(how: str) -> str:
    raise {{
        "internal": MCPError(-32603, "disk full"),
        "bug": KeyError("oops"),
        "arguments": MCPError(-32602, "no such order"),
        "refusal": ToolError("Too late."),
    }}[how]

server.run()
"""
TASKS = [{"id": "a", "query": "q", "says": ["7"], "solution": solution(call("find"))}]


async def test_the_agent_gets_all_that_the_server_says(make_world):
    world = await make_world(tasks=TASKS, world=servers.SETTING, server=SERVER, policy="Be brief.")
    async with world.open(world.tasks[0], 0) as instance:
        assert instance.briefing.instructions == "Be brief.\n\nAmounts are in cents."
        found, names, order = [await instance.step(call(name)) for name in ("find", "names", "order")]
        for how in ("internal", "bug", "arguments", "refusal"):
            assert (await instance.step(call("fail", how=how))).rejected
        internal, bug, *refusals = [exchange.crash for exchange in instance.history[3:]]
    assert found.text.splitlines() == [
        "Found 1 order.",
        "[link to shop://orders/7: order; The invoice]",
        "[resource shop://terms]",
        "No refunds.",
        "[image]",
        "[audio left out: 3 bytes of audio/wav cannot be shown]",
        '{"id": 7}',
    ]
    assert found.images == (f"data:image/png;base64,{PNG}",)
    assert (names.text, order.text.count("id")) == ("Ann\nBo", 1)
    assert (
        internal.endswith("JSON-RPC error -32603: disk full") and bug.endswith("tool fail") and refusals == [None, None]
    )


def answering(reply):
    """A server that starts fast, and gives this reply to a call with no arguments."""
    return servers.by_hand().replace('{"error": {"code": -32602, "message": "arguments are missing"}}', repr(reply))


async def test_the_report_counts_an_internal_error_as_a_tool_crash(tmp_path):
    (agent := tmp_path / "caller.py").write_text("def play(session):\n    session.call('sql')\n")
    server = answering({"error": {"code": -32603, "message": "disk\nfull"}})
    write_world(tmp_path / "world", world=servers.SETTING, server=server)
    await evaluate(Plan(world=str(tmp_path / "world"), agent=f"python:{agent}:play"), tmp_path / "run")
    result = report(tmp_path / "run")
    assert (result.tool_crashes, result.crashes[0].what) == (1, "sql: JSON-RPC error -32603")


@pytest.mark.parametrize(("stored", "replays"), [("Found.\n[resource_link left out]", True), ("Lost.", False)])
async def test_an_episode_that_holds_only_the_text_items_replays(make_world, stored, replays):
    content = [{"type": "text", "text": "Found."}, {"type": "resource_link", "uri": "a://b", "name": "b"}]
    server = answering({"result": {"content": content, "structuredContent": {"id": 7}}})
    tasks = [{**TASKS[0], "solution": solution(call("sql"))}]
    world = await make_world(tasks=tasks, world=servers.SETTING, server=server)
    task, runner, config = world.tasks[0], Runner(world), RolloutConfig(SolutionAgent(world.tasks))
    fields = (await runner.rollout(task, 0, config)).model_dump()
    step = fields["steps"][0]
    assert "text_items" not in step["observation"]
    step["observation"]["text"] = step["below"][0]["observation"]["text"] = stored
    episode = Episode(**fields)
    assert (await runner.replay(task, episode, config)).diverged != replays
    if replays:
        async with runner.resume(task, episode, config, 1) as start:
            assert start.replies == 1


def text(words):
    return {"type": "text", "text": words}


def blob(kind, data):
    return {"type": "resource", "resource": {"uri": "a://b", "mimeType": kind, "blob": data}}


@pytest.mark.parametrize(
    ("content", "structured", "shown"),
    [
        ([], {"result": []}, '{"result": []}'),
        ([text('{\n "b": 2, "a": 1}')], {"a": 1, "b": 2}, '{\n "b": 2, "a": 1}'),
        ([text('{"a": 1}')], {"a": 1, "b": 2}, '{"a": 1}\n{"a": 1, "b": 2}'),
        ([text("true")], {"result": True}, "true"),
        ([text("1 row")], {"result": True}, '1 row\n{"result": true}'),
        ([text("Done.")], {"result": "D"}, 'Done.\n{"result": "D"}'),
        ([blob("text/csv", base64.b64encode("é,1".encode()).decode())], None, "[resource a://b]\né,1"),
        ([blob("application/pdf", "AAAA")], None, "[resource a://b left out: 3 bytes of application/pdf cannot be"),
        ([blob("image/png", "A")], None, "[resource a://b left out: it is not valid Base64]"),
        ([blob("image/png", PNG[:12] + "A" * 5_000_000)], None, "[resource a://b left out: 3,750,009 bytes"),
    ],
    ids=range(10),
)
def test_nothing_is_lost_or_said_twice(content, structured, shown):
    answer = read_result({"content": content, "structuredContent": structured})
    assert answer.text.startswith(shown) if "left out" in shown else answer.text == shown
    assert not answer.images


def test_whose_fault_a_code_is():
    codes = [-32603, -32000, 0, -32602, -32601, -32002, 404]
    assert [code for code in codes if read_error(code, "no").crash] == [-32603, -32000, 0]
