"""Planted mistakes: a few of those that benchmarks/bench_explain.py plants, and the sorts that it once missed."""

from importlib import import_module
from pathlib import Path

import pytest
from explaining import ORDERS, TOOLS, edits, explained, task
from support import call

from forkyard import Plan

CANCEL, PAY = call("cancel_order", id=71), call("pay", id=72, card_id="card_22")
PACK, PACK_OTHER = call("pack", order_id=71), call("pack", order_id=72)
TICKETS = """
@tool
def open_ticket(db: Database, topic: str, note: str):
    return db.execute("insert into parcels (label) values (:topic) returning id", {"topic": topic})[0]

@tool
def close_ticket(db: Database, id: int):
    db.execute("update parcels set order_id = 71 where id = :id", {"id": id})
"""
UPDATE = """
@tool
def update(db: Database, fields: dict):
    db.execute("update orders set status = :status where id = 71", fields["order"])
"""


async def test_each_kind_is_found_in_travel(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")
    bench = import_module("bench_explain")
    results = await bench.measure(Plan(world="travel"), dict.fromkeys(bench.TRAVEL, 2), 0, tmp_path)
    assert [(one.plant.task.id, one.plant.kind) for one in results if not one.right] == []
    assert len(results) == 10
    wrong = results[0].explained.model_copy(update={"edits": results[-1].explained.edits})
    assert not results[0]._replace(explained=wrong).right


@pytest.mark.parametrize(
    ("wanted", "script", "expected"),
    [
        pytest.param(
            task(ORDERS, CANCEL, before={"cancel_order": "get_orders"}),
            [call("cancel_order", id=9), CANCEL],
            ("add", 0, "get_orders"),
            id="added before a rejected call",
        ),
        pytest.param(
            task(ORDERS, PACK, PACK_OTHER, before={"pack": "get_orders"}),
            [PACK_OTHER, PACK],
            ("add", 0, "get_orders"),
            id="added before calls in another order",
        ),
        pytest.param(
            task(ORDERS, PACK, PACK_OTHER, CANCEL, PAY, before={"pack": "get_orders"}),
            [PACK_OTHER, PACK, ORDERS, CANCEL, PAY],
            ("move", 0, "get_orders"),
            id="moved before calls in another order",
        ),
    ],
)
async def test_one_call_in_the_right_place_is_the_whole_repair(tmp_path, wanted, script, expected):
    [found] = (await explained(tmp_path, [wanted], {"a": [script]})).episodes
    assert edits(found) == [expected]


async def test_only_the_wrong_field_of_an_object_is_changed(tmp_path):
    right = call("update", fields={"order": {"status": "held", "why": "Asked", "tag": None}, "by": "desk"})
    wrong = call("update", fields={"order": {"status": "sent", "why": "My words", "more": 1}})
    [found] = (await explained(tmp_path, [task(right)], {"a": [[wrong]]}, tools=TOOLS + UPDATE)).episodes
    assert found.calls[0].arguments == {"fields": {"order": {"status": "held", "why": "My words", "more": 1}}}
    assert [value.name for value in found.edits[0].values] == ["fields.order.status"]


async def test_the_needless_one_of_two_new_rows_is_dropped_though_it_looks_more_like_the_solutions(tmp_path):
    wanted = task(call("open_ticket", topic="late", note="Asked"), call("close_ticket", id=1))
    script = [call("open_ticket", topic="lost", note="Asked"), call("open_ticket", topic="late", note="My words")]
    script = [[*script, call("close_ticket", id=2)]]
    [found] = (await explained(tmp_path, [wanted], {"a": script}, tools=TOOLS + TICKETS)).episodes
    assert edits(found) == [("drop", 0, "open_ticket")] and found.calls[-1].arguments == {"id": 1}
