import asyncio

import pytest
from support import Scripted, call, play
from wrapped import CANCEL, FIND, played, texts

from forkyard import BadInput, open_world
from forkyard.agents.builtin import ToolsAgent
from forkyard.layers.files import open_layers
from forkyard.rollout.config import RolloutConfig

LOOK_FIRST = """
def action(call, memory):
    if call["tool"] == "lookup":
        return {**call, "tool": "find"}
    if call["tool"] == "cancel" and not memory.get("found"):
        return "Look the order up first."

def transition(call, result, memory):
    memory["found"] = memory.get("found") or not result["rejected"]

def observation(text, memory):
    return text.upper()
"""
COUNTING = """
import os, random
seen = []

def action(call, memory):
    seen.append(1)
    memory["calls"] = memory.get("calls", 0) + 1
    return f"{os.getpid()} {len(seen)} {memory['calls']} {random.random()}"
"""


async def play_all(layer, *scripts):
    async with open_world("orders") as world, open_layers([{"rules": layer}]) as layers:
        configs = [RolloutConfig(ToolsAgent(), {"agent": Scripted(*script, "Done.")}, layers) for script in scripts]
        return await asyncio.gather(*(play(world, world.tasks[0], n % 3, config) for n, config in enumerate(configs)))


async def test_the_three_hooks():
    episode = await played([{"rules": LOOK_FIRST}], CANCEL, call("lookup", name="Ada"), CANCEL)
    assert texts(episode) == ["LOOK THE ORDER UP FIRST.", "ORDER 445", "OK"] and episode.outcome == "pass"
    assert episode.messages[1].content == "I AM ADA. CANCEL MY ORDER."
    assert [(step.action.name, [e.action.name for e in step.below]) for step in episode.steps[:2]] == [
        ("cancel", []),
        ("lookup", ["find"]),
    ]


async def test_one_process_serves_all_episodes_and_only_memory_lasts():
    seen = [[text.split() for text in texts(e)] for e in await play_all(COUNTING, *[[FIND, FIND]] * 4)]
    assert len({step[0] for episode in seen for step in episode}) == 1
    assert all([step[1:3] for step in episode] == [["1", "1"], ["1", "2"]] for episode in seen)
    assert seen[0] == seen[3] and len({step[3] for episode in seen for step in episode}) == 6


async def test_long_and_odd_text_arrives_whole():
    text = "é\x03\x04\r\n\x1b" * 50_000
    episode = await played(
        [{"rules": "def action(call, memory): return call['arguments']['name']"}], call("find", name=text)
    )
    assert texts(episode) == [text]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("1 / 0", "`action` raises ZeroDivisionError: division by zero (line 4)"),
        ("while True: pass", "gives no answer in 2 seconds"),
        ("print('hello', end='')", "prints 'hello'"),
        ("os.write(2, b'psst')", "prints 'psst'"),
        ("os._exit(7)", "ended with status 7"),
        ("return {1, 2}", "not JSON serializable"),
        ("return 5", "returns what cannot be used"),
        ("return 'x' * 9_000_000", "longer than 8 MiB"),
    ],
)
async def test_a_failing_rule_is_an_error_of_that_attempt_alone(body, cause):
    code = f"import os\ndef action(call, memory):\n    if call['tool'] == 'find':\n        {body}"
    broken, sound = await play_all({"code": code, "seconds": 2 if "while" in body else 60}, [FIND], [CANCEL] * 3)
    assert cause in broken.error.message and broken.error.by_layer and sound.outcome == "pass"


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("def action(:", "does not parse, at its line 1"),
        ("import numpy_of_mine", "raises ModuleNotFoundError"),
        ("def on_action(call, memory): pass", "must define at least one of the functions action"),
    ],
)
async def test_code_that_cannot_load_is_refused_before_any_attempt(code, cause):
    with pytest.raises(BadInput, match=cause):
        await play_all(code)
