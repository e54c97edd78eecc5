"""One episode's repair. The agents here are scripts."""

import pytest
from explaining import CARDS, ORDERS, TOOLS, edits, explained, shop, task
from support import call, grade

from forkyard import ToolCall, evaluate, explain, open_world

CANCEL, OTHER = call("cancel_order", id=71), call("cancel_order", id=72)
PAY = call("pay", id=71, card_id="card_22")
PACK, PACK_OTHER = call("pack", order_id=71), call("pack", order_id=72)


def label(parcel, text="Fragile"):
    return call("label", parcel_id=parcel, text=text)


@pytest.mark.parametrize(
    ("wanted", "script", "expected", "title"),
    [
        (
            task(CANCEL),
            [ORDERS, OTHER, CARDS, CANCEL],
            [("drop", 1, "cancel_order")],
            "Cancelled an order that should have been kept: `cancel_order`",
        ),
        (
            task(call("cancel_order", id=71, reason="asked")),
            [ORDERS, call("cancel_order", id=9), call("cancel_order", id=72, reason="other words")],
            [("change", 2, "cancel_order", "id")],
            "Chose the wrong `id` in `cancel_order`",
        ),
        (
            task(ORDERS, CANCEL, PACK),
            [CARDS],
            [("add", 1, "cancel_order"), ("add", 1, "pack")],
            "Stopped before `cancel_order`",
        ),
        (task(PACK, label(1)), [ORDERS, label(1)], [("add", 1, "pack")], "Skipped `pack`"),
        (
            task(PAY, CANCEL),
            [ORDERS, CANCEL, PAY],
            [("move", 1, "cancel_order")],
            "Called `cancel_order` without `pay` first",
        ),
        (task(PAY, says=["42.50"]), [PAY, "Paid."], [("say", 1, None)], "Did not tell the user the amount"),
        (task(PAY, says=["42.50"]), [ORDERS], [("add", 1, "pay"), ("say", 1, None)], "Stopped before `pay`"),
        (task(PACK), [PACK, ORDERS, PACK], [("drop", 2, "pack")], "Made the same call of `pack` twice"),
        (
            task(PACK),
            [CANCEL],
            [("drop", 0, "cancel_order"), ("add", 1, "pack")],
            "Called `cancel_order` in place of `pack`",
        ),
        (
            task(never=["cancel_order"]),
            [ORDERS, call("cancel_order", id=9)],
            [("drop", 1, "cancel_order")],
            "Called `cancel_order`, which the task forbids",
        ),
        (
            task(ORDERS, CANCEL, before={"cancel_order": "get_orders"}),
            [CARDS, CANCEL],
            [("add", 1, "get_orders")],
            "Called `cancel_order` without `get_orders` first",
        ),
        (task(CANCEL), [ORDERS] * 9, [("add", 8, "cancel_order")], "Ran out of steps"),
        (task(CANCEL), [ORDERS, "raise"], [("add", 1, "cancel_order")], "Crashed with `KeyError`"),
    ],
)
async def test_each_kind_of_mistake_gets_its_edit_and_its_cause(tmp_path, wanted, script, expected, title):
    result = await explained(tmp_path, [wanted], {"a": [script]})
    [found] = result.episodes
    assert (edits(found), found.step) == (expected, expected[0][1])
    assert [(cause.title, cause.gain) for cause in result.causes] == [(title, 1)]
    async with open_world(tmp_path / "world") as world:
        assert (await grade(world, *(call(one.tool, **one.arguments) for one in found.calls), says="42.50")).passed


async def test_the_agents_own_route_and_look_ups_are_kept(tmp_path):
    script = [ORDERS, call("set_status", id=71, status="cancelled"), CARDS, PACK_OTHER]
    [found] = (await explained(tmp_path, [task(CANCEL, PACK)], {"a": [script]})).episodes
    assert edits(found) == [("change", 3, "pack", "order_id")]
    assert [one.tool for one in found.calls] == ["get_orders", "set_status", "get_cards", "pack"]
    assert found.call_steps == (0, 1, 2, 3)


@pytest.mark.parametrize(
    ("wanted", "script", "expected", "labels"),
    [
        (task(PACK, label(1)), [PACK_OTHER, PACK, label(2)], [("drop", 0, "pack")], [1]),
        (task(PACK, PACK_OTHER, label(1)), [PACK_OTHER, PACK], [("add", 2, "label")], [2]),
        (task(PACK, PACK_OTHER, label(1)), [PACK_OTHER, PACK, label(1)], [("change", 2, "label", "parcel_id")], [2]),
    ],
)
async def test_generated_keys_are_followed(tmp_path, wanted, script, expected, labels):
    [found] = (await explained(tmp_path, [wanted], {"a": [script]})).episodes
    assert edits(found) == expected
    assert [one.arguments["parcel_id"] for one in found.calls if one.tool == "label"] == labels


@pytest.mark.parametrize(
    ("query", "card", "before", "wrong_from", "right_from"),
    [
        ("Use card_22.", "card_22", [CARDS], ("result", "get_cards"), ("user", None)),
        ("Not card_11.", "card_22", [CARDS], ("user", None), ("result", "get_cards")),
        ("My second card.", "card_22", [ORDERS], ("unseen", None), ("lookup", "get_cards")),
        ("The usual card.", "card_99", [ORDERS], ("unseen", None), ("nowhere", None)),
    ],
)
async def test_it_says_where_the_values_were(tmp_path, query, card, before, wrong_from, right_from):
    wanted = task(call("pay", id=71, card_id=card), query=query)
    result = await explained(tmp_path, [wanted], {"a": [[*before, call("pay", id=71, card_id="card_11")]]})
    [value] = result.episodes[0].edits[0].values
    sources = [(source.place, source.call and source.call.tool) for source in (value.wrong_from, value.right_from)]
    assert (value.wrong, value.right, sources) == ("card_11", card, [wrong_from, right_from])
    hidden = ["`card_id` must be 'card_99', which appears nowhere that the agent could see"]
    assert [suspect.reason for suspect in result.suspects] == (hidden if card == "card_99" else [])


async def test_without_a_solution_a_passing_attempt_stands_in(tmp_path):
    wanted = {"id": "a", "query": "Pack it.", "result": "insert into parcels values (1, 71, 'Fragile')"}
    [found] = (await explained(tmp_path, [wanted], {"a": [[ORDERS, PACK], [PACK, label(1)]]})).episodes
    assert edits(found) == [("add", 2, "label")]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ([ORDERS, call("pay", id=71, card_id="card_11")], [("change", 1, "pay", "card_id")]),
        ([call("pay", id=72, card_id="card_22")], [("change", 0, "pay", "id")]),
        ([PAY, PACK], [("drop", 1, "pack")]),
    ],
)
async def test_without_either_the_rows_give_the_edits(tmp_path, script, expected):
    wanted = {"id": "a", "query": "Pay.", "result": "update orders set card = 'card_22', status = 'paid' where id = 71"}
    assert edits((await explained(tmp_path, [wanted], {"a": [script]})).episodes[0]) == expected


async def test_a_missing_row_is_written_as_another_task_wrote_its_own(tmp_path):
    tasks = [
        {"id": "a", "query": "Pack.", "result": "insert into parcels values (1, 71, null)"},
        task(PACK_OTHER, id="b"),
    ]
    [found] = (await explained(tmp_path, tasks, {"a": [[ORDERS]], "b": [[PACK_OTHER]]})).episodes
    assert (edits(found), found.calls[-1].arguments) == ([("add", 1, "pack")], {"order_id": 71})


@pytest.mark.parametrize(
    ("script", "title"),
    [([ORDERS], "Stopped before `cancel_order`"), ([PAY], "Called `pay` in place of `cancel_order`")],
)
async def test_a_cause_is_the_same_whether_or_not_an_attempt_made_the_right_call(tmp_path, script, title):
    wanted = {"id": "a", "query": "Cancel it.", "result": "update orders set status = 'cancelled' where id = 71"}
    wanted["never"] = ["set_status"]  # which would also write the row
    for name, attempts in {"alone": [script], "beside": [script, [CANCEL]]}.items():
        (tmp_path / name).mkdir()
        result = await explained(tmp_path / name, [wanted], {"a": attempts})
        assert [(cause.title, cause.repaired) for cause in result.causes] == [(title, 1)]


async def test_with_no_repair_the_step_that_wrote_the_wrong_row_is_the_cause(tmp_path):
    wanted = {"id": "a", "query": "Note it.", "result": "update orders set note = 'seen' where id = 71"}
    result = await explained(tmp_path, [wanted], {"a": [[ORDERS, CANCEL, CARDS]]})
    [found] = result.episodes
    assert (found.step, found.edits, found.calls) == (1, (), ()) and "has no solution" in found.reason
    assert [(c.title, c.repaired) for c in result.causes] == [
        ("Wrote a wrong value to `orders.status` in `cancel_order`", 0)
    ]


async def test_it_gives_up_where_the_world_does_not_replay(tmp_path):
    plan = shop(tmp_path, [task(CANCEL)], {"a": [[call("stock"), OTHER]]}, TOOLS + STOCK % str(tmp_path / "count"))
    await evaluate(plan, tmp_path / "run")
    [found] = (await explain(tmp_path / "run")).episodes
    assert not found.edits and found.step == 1
    assert found.reason == "the world does not replay the same way: step 0 gave '1', and now gives '2'"


STOCK = """
@tool
def stock(db: Database):
    with open(%r, "a") as file:
        file.write("x")
        return str(file.tell())
"""


async def test_what_a_layer_stopped_still_counts(tmp_path):
    plan = shop(tmp_path, [task(never=["cancel_order"])], {"a": [[ORDERS, CANCEL]]})
    await evaluate(
        plan.model_copy(update={"layers": ({"faults": {"rate": 1, "tools": ["cancel_order"]}},)}), tmp_path / "run"
    )
    [found] = (await explain(tmp_path / "run")).episodes
    assert (edits(found), [one.tool for one in found.calls]) == ([("drop", 1, "cancel_order")], ["get_orders"])


async def test_a_gain_is_not_claimed_while_another_mistake_stands(tmp_path):
    tasks = [task(PAY, says=["42.50"]), task(PAY, PACK, CANCEL, id="b"), task(PACK_OTHER, id="c", query="Pack.")]
    scripts = {"a": [[call("pay", id=71, card_id="card_11"), "Paid."]], "b": [[CANCEL]], "c": [[CANCEL]]}
    result = await explained(tmp_path, tasks, scripts)
    assert [[mistake.cause for mistake in found.mistakes] for found in result.episodes] == [
        ["change card_id", "say the amount"],
        ["add pay", "add pack"],
        ["drop cancel_order", "add pack"],
    ]
    assert {cause.gain for cause in result.causes} == {0}


@pytest.mark.parametrize(
    ("layers", "script", "title"),
    [
        ([], [call("Pack", order_id=71)], "Called `Pack`, which does not exist, in place of `pack`"),
        ([{"confirm": {"tools": ["pack"]}}], [PACK], "Did not call `pack` again after a layer stopped it"),
        ([{"hide": ["pack"]}], [ORDERS], "Needed `pack`, which it was not offered"),
    ],
)
async def test_an_agent_that_tried_a_call_or_could_not_did_not_just_stop(tmp_path, layers, script, title):
    plan = shop(tmp_path, [task(PACK)], {"a": [script]})
    await evaluate(plan.model_copy(update={"layers": tuple(layers)}), tmp_path / "run")
    assert [cause.title for cause in (await explain(tmp_path / "run")).causes] == [title]


async def test_what_a_layer_did_for_the_agent_is_not_added_again(tmp_path):
    plan = shop(tmp_path, [task(PACK, PAY)], {"a": [[CARDS]]})
    setup = {"setup": {"actions": [{"tool": "pack", "arguments": PACK.arguments}]}}
    await evaluate(plan.model_copy(update={"layers": (setup,)}), tmp_path / "run")
    assert edits((await explain(tmp_path / "run")).episodes[0]) == [("add", 1, "pay")]


NOTE = """
@tool
def note(db: Database, payload: float | list[int] | None):
    db.execute("update orders set note = :n where id = 71", {"n": repr(payload)})
"""


async def test_odd_values_are_told_as_they_are(tmp_path):
    cases = [
        (1.5, call("note", payload=10**400), "`payload` was 1000"),
        (1.5, call("note", payload=float("nan")), "`payload` was NaN;"),
        (1.5, call("note", payload=None), "`payload` was null;"),
        (None, call("note", payload=[3]), "`payload` was [3]; it should be null."),
        ([], call("note", payload=[3, 4]), "`payload` was [3, 4]; it should be []."),
        (1.5, ToolCall.from_json("note", "{1.5"), 'Call `note(payload=1.5)`; the arguments "{1.5" could not be read.'),
    ]
    tasks = [task(call("note", payload=right), id=f"t{n}", query=f"{n}?") for n, (right, _, _) in enumerate(cases)]
    scripts = {f"t{n}": [[made]] for n, (_, made, _) in enumerate(cases)}
    result = await explained(tmp_path, tasks, scripts, tools=TOOLS + NOTE)
    for found, (_, _, words) in zip(result.episodes, cases, strict=True):
        assert words in found.edits[0].text
    assert result.episodes[1].edits[0].values[0].wrong == "NaN"
    assert not any(mistake.exact.startswith("Paid") for found in result.episodes for mistake in found.mistakes)


BY_ORDER = """
@tool
def get_cards_for(db: Database, order_id: int):
    return db.execute("select id as card_id from cards where :id = 71", {"id": order_id})
"""


async def test_a_look_up_takes_a_key_that_a_result_calls_id(tmp_path):
    tools = TOOLS.replace("@tool\ndef get_cards", "def get_cards") + BY_ORDER
    script = [ORDERS, call("pay", id=71, card_id="card_11")]
    [found] = (await explained(tmp_path, [task(PAY)], {"a": [script]}, tools=tools)).episodes
    assert found.edits[0].values[0].right_from.call.tool == "get_cards_for"
