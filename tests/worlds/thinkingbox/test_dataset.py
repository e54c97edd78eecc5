"""Formats and options. Nothing here starts a server."""

import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from forkyard import BadInput
from forkyard.core.tasks import choose
from forkyard.worlds.thinkingbox import dataset, options
from forkyard.worlds.thinkingbox.dataset import BENCH, Dataset
from forkyard.worlds.thinkingbox.history import as_messages
from forkyard.worlds.thinkingbox.options import ThinkingBoxOptions, uses_typesense

OWN = {"python": sys.executable}
T = "dataset/test_case/t.py"
SEVERAL = '''
    """!
    scenario: shed
    tags: [first]
    """
    def a(x, judge):
        """!
        query: One.
        tags: [own]
        init: {shed: {golden_test_case: {tool_interactions: [{tool: lend, parameters: {on_day: 2031-01-02}}]}}}
        """
        helper(x)
    """!
    user_context: Later.
    """
    def b(x, judge):
        """!
        query: Two.
        """
        assert judge.yesno("Well?")
    def c(x, judge):
        """!
        query: Three.
        tags: [SKIP]
        """
    def helper(x):
        """Not a test."""
'''
META = """
    $history:
      "a:b":
        - {T: Text, role: user, content: Hello, message_id: m1}
        - {T: Text, role: assistant, content: Hm, metadata: {tag: think}}
        - {T: ParallelToolCall, tool_calls: [{name: hours, arguments: {}}], message_id: m2}
        - {T: ToolResponse, name: hours, content: "9"}
        - {T: Text, role: assistant, content: At nine, message_id: m3}
"""


async def test_defaults_apply_to_the_tests_below_them(shed):
    a, b = (await shed(files={T: SEVERAL}, options=OWN)).tasks
    assert (a.id, a.user, a.tags, a.needs_judge) == ("t.py:a", None, ("shed", "first", "own"), False)
    assert (b.id, b.user, b.tags, b.needs_judge) == ("t.py:b", "Later.", ("shed", "first"), True)
    assert [(call.tool, call.arguments) for call in a.solution] == [("lend", {"on_day": "2031-01-02"})]
    assert b.solution is None


async def test_the_bench_or_a_list_is_the_default_selection(shed):
    files = {T: SEVERAL, T.replace("t.py", "u.py"): SEVERAL, str(BENCH): ["t.py:b"], "mine.yaml": ["t.py:b", "u.py:a"]}
    world = await shed(files=files, options=OWN)
    assert [(t.id, t.split, t.evaluation_only) for t in world.tasks] == [
        ("t.py:b", "bench", True),
        ("t.py:a", "unlisted", True),
        ("u.py:a", "dev", False),
        ("u.py:b", "dev", False),
    ]
    assert [task.id for task in choose(world.tasks, None, (), world.traits.default_split)] == ["t.py:b"]
    world = await shed(files=files, options=OWN | {"list": "mine.yaml"})
    assert [task.evaluation_only for task in choose(world.tasks, None, (), world.traits.default_split)] == [True, False]


@pytest.mark.parametrize(
    ("history", "roles"),
    [("a:b:0:", "user assistant tool assistant"), ("a:b:m2:m3", "assistant tool"), ("a:b:4:", "assistant")],
)
async def test_history_is_sliced_by_index_or_id(shed, history, roles):
    [task] = (await shed(history=history, files={"dataset/test_case/t.meta.yaml": META}, options=OWN)).tasks
    messages = list(as_messages(task.script.history))
    assert [message.role for message in messages] == roles.split()
    assert [m.tool_call_id for m in messages if m.role == "tool"] == [c.id for m in messages for c in m.tool_calls]


async def test_digests_follow_what_matters(shed):
    async def hashes(*arguments, **others):
        world = await shed(*arguments, options=OWN, **others)
        return world.tasks[0].digest, world.tasks[0].situation, world.hashes["servers"]

    base = await hashes()
    for changed, expected in [
        (await hashes(tags=["new"]), [False, False, False]),
        (await hashes("assert x.response"), [True, False, False]),
        (await hashes(max_user_sim_turns=2), [True, False, False]),
        (await hashes(init={"shed": {"a": 1}}), [True, True, False]),
        (await hashes(server="LIMIT = 2"), [False, False, True]),
    ]:
        assert [old != new for old, new in zip(base, changed, strict=True)] == expected


async def test_a_file_that_holds_no_tests_blocks_nothing(shed, caplog):
    world = await shed(options=OWN, files={"dataset/test_case/data.yaml": "[1, 2]"})
    assert [task.id for task in world.tasks] == ["t.py:t"]
    assert "data.yaml" in caplog.text


def test_a_file_is_parsed_again_only_when_it_or_the_cache_has_changed(write_dataset, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    parses, real, root = [], dataset.read_tests, write_dataset(files={T: SEVERAL})
    monkeypatch.setattr(dataset, "read_tests", lambda text, path: parses.append(path) or real(text, path))
    assert Dataset(root, ThinkingBoxOptions()).tasks == Dataset(root / "dataset", ThinkingBoxOptions()).tasks
    assert len(parses) == 1
    (root / T).write_text((root / T).read_text().replace("One.", "Uno."))
    assert Dataset(root, ThinkingBoxOptions()).tasks[0].query == "Uno."
    for entry in (tmp_path / "cache").rglob("*.json"):
        entry.write_text("{")
    assert Dataset(root, ThinkingBoxOptions()).tasks[0].query == "Uno."
    assert len(parses) == 3


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"qeury": "x"}, r"t.py, line 3: unknown key 'qeury' \(did you mean 'query'"),
        ({"query": None}, "t.py, line 2, t: query: Input should be a valid string"),
        ({"body": "assert ("}, "t.py, line 4: not valid Python"),
        ({"files": {T: "a = 1; b = 2"}}, "line 1: two top-level statements"),
        ({"files": {T: '\n"""!\nquery: a: b\n"""'}}, "t.py, line 3: not valid YAML"),
        ({"files": {T: ""}}, "there are no tests"),
        ({"files": {T: SEVERAL, "dataset/test_case/sub/t.py": SEVERAL}}, "the uid t.py:a is already used"),
        ({"files": {T: SEVERAL, str(BENCH): ["t.py:c"]}}, "'t.py:c' is missing or skipped"),
        ({"files": {"dataset/agent/think.yaml": {"builtin_tools": []}}}, "think.yaml: system_instructions is missing"),
        ({"options": {"agent": "thnk"}}, "no agent 'thnk'.*did you mean 'think'"),
        ({"options": {"clok": "story"}}, "unknown key 'clok'"),
        ({"options": {"clock": "noon"}}, "clock: should be real, story, or a date"),
        ({"options": {"list": "none.yaml"}}, "none.yaml: No such file"),
        ({"options": {"python": "/no/python"}}, "is not a program"),
    ],
)
async def test_bad_input_names_the_place(shed, given, message):
    with pytest.raises(BadInput, match=message):
        await shed(**given | {"options": OWN | given.get("options", {})})


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"scenario": "shd"}, "no scenario 'shd'"),
        ({"init": {"garage": {}}}, "servers.yaml has no server 'garage'"),
        ({"init": {"cloud_drive": {}}}, "part of ThinkingBox itself"),
        ({"files": {"servers/servers.yaml": {"servers": {"shed": {"type": "mcp-remote"}}}}}, "is mcp-remote"),
        ({"history": "a:b:m9:", "files": {"dataset/test_case/t.meta.yaml": META}}, "no message with the id 'm9'"),
    ],
)
async def test_a_missing_part_is_a_problem_of_its_task(shed, given, message):
    [problem] = (await shed(**given, options=OWN)).problems
    assert problem.task == "t.py:t"
    assert message in problem.message


def test_typesense_is_used_only_if_it_is_healthy(monkeypatch):
    class Health(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + answers.pop(0))

    answers = [b'{"ok": true}', b'{"ok": false}']
    with HTTPServer(("127.0.0.1", 0), Health) as server:
        monkeypatch.setattr(options, "TYPESENSE", server.server_address)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        assert [uses_typesense(ThinkingBoxOptions(search=mode)) for mode in ("embedded", "auto", "auto")] == [
            False,
            True,
            False,
        ]
        server.shutdown()
    with pytest.raises(BadInput, match="no healthy Typesense"):
        uses_typesense(ThinkingBoxOptions(search="typesense"))
