import json

import pytest
from support import Scripted, call, play, write_world
from wrapped import CANCEL, FIND, played, texts

from forkyard import BadInput, open_world
from forkyard.agents.builtin import ToolsAgent
from forkyard.layers.files import checked, open_layers
from forkyard.rollout.config import RolloutConfig
from forkyard.rollout.runner import Runner

ECHO = """
import json

def guard_a_vandal(call, history):
    history.clear()
    call.clear()

def guard_echo(call, history):
    return call["tool"] == "echo" and json.dumps(history)
"""
TOOLS = '''
@tool
def look(db: Database, text: str):
    """Gives the text back."""
    return text
'''


async def test_a_refused_call_changes_nothing_and_the_agent_hears_every_reason():
    code = """
def guard_found(call, history):
    if call["tool"] == "cancel" and not any(event.get("tool") == "find" for event in history):
        return "Look the order up first."

def guard_first(call, history):
    return "Not at once." if len(history) == 1 else None
"""
    episode = await played([{"guards": code}], CANCEL, FIND, CANCEL)
    assert texts(episode) == ["Error: Look the order up first.\nNot at once.", "order 445", "ok"]
    assert (episode.steps[0].observation.rejected, episode.steps[0].below, episode.outcome) == (True, (), "pass")


async def test_the_history_has_words_and_parsed_results_and_each_fork_has_its_own(tmp_path):
    folder = write_world(tmp_path, tools=TOOLS, tasks=[{"id": "a", "query": "Hi.", "user": "Ada", "solution": []}])
    specs = [{"setup": [{"tool": "look", "arguments": {"text": "[1]"}}]}, {"guards": ECHO}]
    async with open_world(str(folder)) as world, open_layers(specs) as layers:

        def config(*replies):
            models = {"agent": Scripted(*replies, "Bye."), "user": Scripted("Ada.", "<DONE>")}
            return RolloutConfig(ToolsAgent(), models, layers)

        task, runner = world.tasks[0], Runner(world)
        episode = await play(world, task, 0, config("<think>Hm.</think>Who?", call("look", text="{odd"), call("echo")))
        async with runner.resume(task, episode, config(), 1) as start:
            await runner.rollout(task, 0, config(call("look", text="other")), start)
            fork = await runner.rollout(task, 1, config(call("nothing"), call("echo")), start)
    *shared, last = json.loads(episode.steps[2].observation.text.removeprefix("Error: "))
    assert shared == [
        {"role": "user", "text": "Hi."},
        {"role": "tool", "tool": "look", "arguments": {"text": "[1]"}, "result": [1], "rejected": False},
        {"role": "assistant", "text": "Who?"},
        {"role": "user", "text": "Ada."},
    ]
    assert (last["result"], episode.steps[0].observation.text) == ("{odd", "Ada.")
    *before, last = json.loads(fork.steps[2].observation.text.removeprefix("Error: "))
    assert (before, last["tool"], last["rejected"]) == (shared, "nothing", True)


async def test_a_guard_that_raises_allows_the_call_with_one_warning_and_the_others_still_check(caplog):
    code = """
def guard_odd(call, history):
    return call["arguments"]["missing"]

def guard_yes(call, history):
    return True

def guard_sound(call, history):
    return "No." if call["arguments"].get("id") == 1 else None
"""
    episode = await played([{"guards": code}], FIND, call("cancel", id=1), CANCEL)
    assert (texts(episode), episode.outcome) == (["order 445", "Error: No.", "ok"], "pass")
    assert [record.getMessage().partition(", so")[0] for record in caplog.records] == [
        "`guard_odd` raises KeyError: 'missing' (line 3)",
        "`guard_yes` returns a value of type bool, not text or None",
    ]


async def test_a_guard_that_hangs_makes_the_attempt_an_error():
    episode = await played([{"guards": {"code": "def guard_a(call, history):\n while 1: pass", "seconds": 0.5}}], FIND)
    assert episode.error.by_layer and "gives no answer in 0.5 seconds" in episode.error.message


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def check(call, history): pass", "defines no guard"),
        ("def guard_a(call): pass", "must take two arguments"),
        ("def guard_a(c, h): pass\ndef guard_a(c, h): pass", "`guard_a` is defined twice"),
        ("def guard_a(c, h): pass\nasync def guard_b(c, h): pass", "`guard_b` must not be async"),
        ("def guard_a(", "does not parse"),
    ],
)
def test_code_that_would_check_nothing_is_refused(code, message):
    with pytest.raises(BadInput, match=message):
        checked({"guards": code})
