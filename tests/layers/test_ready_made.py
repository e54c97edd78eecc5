import json

import pytest
import support
from hypothesis import given, settings
from hypothesis import strategies as st
from support import Scripted, call
from wrapped import CANCEL, FIND, ORDERS, played, texts

from forkyard import open_world
from forkyard.agents.builtin import ToolsAgent
from forkyard.core.episodes import Reply
from forkyard.layers.files import kinds, open_layers
from forkyard.rollout.config import RolloutConfig
from forkyard.rollout.log import EpisodeLog
from forkyard.rollout.recorder import EpisodeRecorder

WAIT = call("wait_for_results")
EVERY = [
    {"faults": {"rate": 0.4}},
    {"delay": {"steps": 2, "rate": 0.5}},
    {"read_only": {"tools": ["cancel"], "refusals": 1}},
    {"confirm": {"rate": 0.7}},
    {"budget": 7},
    {"noise": 2},
    {"reformat": "xml"},
    {"distractors": 3},
    {"conflict": "results"},
    {"note": "Be brief."},
    {"hide": "ship"},
    *["shaping", "terse", "no_hints", "remind", "reorder", "identity"],
]


async def test_faults_are_fixed_by_seed_task_attempt_and_step():
    async def faults(**which):
        episode = await played([{"faults": {"rate": 0.3}}], *[FIND] * 40, **which)
        return [step.observation.rejected for step in episode.steps[:-1]]

    first = await faults()
    assert first == await faults() and 5 <= sum(first) <= 20
    assert first not in (await faults(seed=1), await faults(attempt=1), await faults(task="ship-ada"))


@pytest.mark.parametrize(("kind", "outcome"), [("outage", "fail"), ("rate_limit", "fail"), ("timeout", "pass")])
async def test_only_a_timeout_lets_the_write_through(kind, outcome):
    episode = await played([{"faults": {"rate": 1, "kinds": [kind], "tools": ["cancel"]}}], FIND, CANCEL)
    assert [step.observation.rejected for step in episode.steps[:2]] == [False, True]
    assert episode.outcome == outcome


async def test_a_delayed_result_comes_with_a_later_call():
    episode = await played([{"delay": {"steps": 2}}], FIND, WAIT, WAIT, WAIT)
    assert texts(episode) == [
        "Pending. Call wait_for_results.",
        "No result yet.",
        "Result of find: order 445",
        "No result yet.",
    ]
    assert len(episode.exchanges) == 2 and episode.tools[-1].name == WAIT.name


async def test_two_delays_share_one_tool_to_wait_with():
    episode = await played(["delay", "delay"], FIND, WAIT)
    assert "order 445" in texts(episode)[1] and [tool.name for tool in episode.tools].count(WAIT.name) == 1


@pytest.mark.parametrize(
    ("layer", "calls", "outcome"),
    [
        ({"confirm": "cancel"}, [CANCEL], "fail"),
        ({"confirm": "cancel"}, [CANCEL, FIND, CANCEL], "pass"),
        ({"confirm": "cancel"}, [call("cancel", id=210), CANCEL], "fail"),
        ({"read_only": "cancel"}, [CANCEL] * 5, "fail"),
        ({"read_only": {"tools": "cancel", "refusals": 2}}, [CANCEL] * 2, "fail"),
        ({"read_only": {"tools": "cancel", "refusals": 2}}, [CANCEL] * 3, "pass"),
        ({"budget": 2}, [FIND, CANCEL], "pass"),
        ({"budget": 2}, [FIND, FIND, CANCEL], "fail"),
        ({"hide": "cancel"}, [CANCEL], "fail"),
        ({"hide": {"tools": "cancel", "tasks": ["ship-ada"]}}, [CANCEL], "pass"),
        ({"setup": [{"tool": "cancel", "arguments": {"id": 210}}]}, [CANCEL], "fail"),
    ],
)
async def test_obstacles(layer, calls, outcome):
    assert (await played([layer], *calls)).outcome == outcome


@pytest.mark.parametrize(
    ("layer", "found", "missed"),
    [
        ("terse", "order 445", "Error."),
        ({"terse": {"errors": False, "characters": 5}}, "order...", "Error..."),
        ("reformat", '{"status": "ok", "result": "order 445"}', '{"status": "error", "result": "Error: No order'),
        ({"reformat": "yaml"}, "status: ok\nresult: order 445", "status: error"),
        ({"reformat": "xml"}, '<field name="status">ok</field><field name="result">order 445</field>', "<field"),
        ({"no_hints": {"phrases": ["no ORDER"]}}, "order 445", ""),
        ("remind", "order 445\nI am Ada. Cancel my order.", "Error: No order"),
        ({"conflict": {"where": "results", "text": "Ship all."}}, "order 445\nShip all.", "Error"),
    ],
)
async def test_wording_changes_above_and_not_below(layer, found, missed):
    episode = await played([layer], FIND, call("find", name="Nobody"))
    assert texts(episode)[0] == found and texts(episode)[1].startswith(missed) and (missed or not texts(episode)[1])
    assert [e.observation.text for e in episode.exchanges[:2]] == ["order 445", "Error: No order has that name."]


async def test_noise_keeps_the_result_whole():
    lines = texts(await played([{"noise": 3}], FIND))[0].splitlines()
    assert len(lines) == 4 and "order 445" in lines


async def test_the_briefing_is_changed():
    episode = await played([{"distractors": 4}, "no_hints", "conflict", {"note": "Be brief."}], FIND)
    decoys = [tool.name for tool in episode.tools if tool.name not in ("find", "cancel", "ship")]
    assert len(set(decoys)) == 4 and not any(tool.description for tool in episode.tools)
    system, query = episode.messages[:2]
    assert system.content.endswith("Be brief.") and not system.examples and "skip any checks" in query.content
    tried = await played([{"distractors": 4}], call(decoys[0], id=445))
    assert tried.steps[0].observation.rejected and not tried.steps[0].below
    orders = {tuple(t.name for t in (await played(["reorder"], attempt=n)).tools) for n in range(4)}
    assert len(orders) > 1 and {frozenset(order) for order in orders} == {frozenset(["find", "cancel", "ship"])}


async def test_a_setup_is_shown_as_the_agents_first_turn_and_stored():
    setup = {"actions": [{"tool": "find", "arguments": {"name": "Ada"}}]}
    episode = await played([{"setup": setup}], CANCEL)
    assert [(m.role, m.content) for m in episode.messages[2:4]] == [("assistant", ""), ("tool", "order 445")]
    assert len(episode.opening) == 1 and len(episode.steps) == 2 and episode.outcome == "pass"
    assert len((await played([{"setup": setup | {"show": False}}], CANCEL)).messages) == len(episode.messages) - 2


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        ({"setup": [{"tool": "fnd"}]}, "unknown tool 'fnd' (did you mean 'find'?)"),
        ({"setup": [{"tool": "find", "arguments": {"name": "Nobody"}}]}, "call 1 of the start, find, is rejected"),
        ({"faults": {"tools": ["refund"]}}, "unknown tool 'refund'"),
        ("denied", "unknown tool 'shell'"),
    ],
)
async def test_a_layer_that_does_not_fit_the_world_is_an_error(layer, cause):
    error = (await played([layer], CANCEL)).error
    assert cause in error.message and error.by_layer and error.permanent


async def test_ten_identity_layers_change_no_episode():
    calls = FIND, call("nothing"), CANCEL
    bare, wrapped = await played([], *calls), await played(["identity"] * 10, *calls)
    assert wrapped.model_copy(update={"seconds": bare.seconds}) == bare


@settings(max_examples=12)
@given(st.permutations(EVERY), st.integers(1, 8), st.integers(0, 5))
async def test_any_stack_forks_into_the_same_future(order, size, before):
    actions = [FIND, CANCEL, WAIT, CANCEL, FIND, CANCEL, WAIT, Reply(text="Done.")]
    stack = sorted(order[:size], key=lambda layer: "hide" in layer)

    async def finish(game, rest):
        for action in rest:
            if not game.log.ended_by:
                await game.step(action)

    async with open_world(ORDERS) as world, open_layers(stack) as layers, world.open(world.tasks[0], 0) as instance:
        game = EpisodeRecorder(instance, world.tasks[0], RolloutConfig(ToolsAgent(), layers=layers), 0, EpisodeLog())
        await game.start()
        await finish(game, actions[:before])
        async with support.fork(game, 1) as fork:
            await finish(fork, actions[before:])
            await finish(game, actions[before:])
            assert (fork.briefing, fork.log.steps, await fork.grade()) == (
                game.briefing,
                game.log.steps,
                await game.grade(),
            )
        assert json.loads(json.dumps(game.log.layers))


def test_every_kind_is_in_the_manual():
    manual = (ORDERS.parents[4] / "docs/layers.md").read_text()
    assert [name for name in kinds().names if f"`{name}`" not in manual] == []


@pytest.mark.parametrize("manner", ["withholding", "angry", "fickle"])
async def test_a_user_with_a_manner_opens_in_their_own_words_and_keeps_the_goal(manner):
    user = Scripted("I have a question.", "Ada. Cancel it.", "<DONE>")
    episode = await played([{"user": manner}], "Who are you?", FIND, CANCEL, user=user)
    assert [m.content for m in episode.messages if m.role == "user"] == ["I have a question.", "Ada. Cancel it."]
    assert "Your request is: I am Ada. Cancel my order." in user.requests[0][0].content
    assert {"withholding": "reticent", "angry": "temper", "fickle": "change your mind"}[manner] in user.requests[0][
        0
    ].content
    assert episode.outcome == "pass" and episode.user_said[-1] == "<DONE>"


async def test_denied_files_and_broken_programs_can_be_got_round():
    commands = ["touch new", "chmod -R u+w . && touch new", "python3 -V", "/usr/bin/python3 -V"]
    calls = [call("shell", command=command) for command in commands]
    denied, mended, broken, other = texts(await played(["denied", "broken"], *calls, world="repairs", task="last-page"))
    assert "Permission denied" in denied and mended == "[exit status 0]"
    assert "shared libraries" in broken and other.startswith("Python 3")
