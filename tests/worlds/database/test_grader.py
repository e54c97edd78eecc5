"""Each case plays a solution and an agent on a real database."""

import pytest
from support import call, grade, solution

SHOP = """
create table orders (id integer primary key, status text, total real, tags text, note text, closed_at text, meta json);
create table refunds (id integer primary key, order_id integer references orders, amount real);
create table lines (id integer primary key autoincrement, refund_id integer references refunds, item text);
create table log (event text, n);
create table codes (code text primary key, v);
create table pairs (a text collate nocase, b integer, v, primary key (a, b)) without rowid;
create table flags (order_id integer primary key, why text);
create table tickets (id text primary key, subject text);
create table notes (ticket text, body text);
create table files (id integer primary key, body blob, size integer as (length(body)));
create virtual table search using fts5(body);
insert into orders (id, status, total, tags, closed_at) values
    (7, 'open', 10, '["a","b"]', null), (8, 'open', 20, '[]', '2020'),
    (1, 'open', 0.7, '[]', null), (2, 'open', 5, '[]', null);
insert into refunds values (1, 8, 1);
insert into log values ('x', 1), ('x', 1);
insert into codes values (null, 1), ('k', 2);
insert into pairs values ('p', 1, 0);
insert into files (id, body) values (1, zeroblob(500));
"""
SETTINGS = "{ignore: [orders.note], unordered: [orders.tags], stamps: [Orders.Closed_At]}"
TOOLS = """
import uuid

@tool
def refund(db: Database, order: int, item: str):
    new = db.execute("insert into refunds (order_id, amount) values (?, 5) returning id", [order])[0]["id"]
    db.execute("insert into lines (refund_id, item) values (?, ?)", [new, item])

@tool
def ticket(db: Database, subject: str, body: str, counted: bool = False):
    key = f"TK-{db.execute('select count(*) + 1 n from tickets')[0]['n']}" if counted else str(uuid.uuid4())
    db.execute("insert into tickets values (?, ?)", [key, subject])
    db.execute("insert into notes values (?, ?)", [key, body])

@tool
def code(db: Database, code: str):
    db.execute("insert into codes values (?, 0)", [f"SEAT-{code.upper()}"])

@tool
def block(db: Database, phone: str):
    db.execute("insert into codes values (?, 0)", ["+44" + phone.replace(" ", "")[1:]])

@tool
def number(db: Database, id: int, amount: float):
    db.execute("insert into refunds values (?, 7, ?)", [id, amount])

@tool
def relist(db: Database, amounts: list[float]):
    db.execute("delete from refunds")
    for amount in amounts:
        db.execute("insert into refunds (order_id, amount) values (8, ?)", [amount])

@tool
def flag(db: Database, total: float):
    db.execute("insert into flags select id, 'fraud' from orders where total = ?", [total])
"""


def update(assignment, id=7):
    return f"update orders set {assignment} where id = {id}"


def refund(order, item="pen"):
    return call("refund", order=order, item=item)


def ticket(subject, body, counted=False):
    return call("ticket", subject=subject, body=body, counted=counted)


CANCEL = update("status = 'cancelled'")
SAME = {
    "another path": ([CANCEL], [update("status = 'x'"), "select 1", CANCEL]),
    "a write that is undone": ([], [CANCEL, update("status = 'open'")]),
    "a row added and removed": (
        [refund(7)],
        ["insert into log values ('y', 0)", refund(7), "delete from log where n = 0"],
    ),
    "a row removed and restored": ([], ["delete from refunds", "insert into refunds values (1, 8, 1)"]),
    "a savepoint rolled back": ([], [f"savepoint s; {CANCEL}; rollback to s; release s"]),
    "replace for update": (["update codes set v = 3 where code = 'k'"], ["replace into codes values ('k', 3)"]),
    "1 and 1.0": (["insert into log values ('n', 1)"], ["insert into log values ('n', 1.0)"]),
    "sums in another order": (
        [update("total = total + 0.1", 1), update("total = total + 0.2", 1)],
        [update("total = total + 0.2", 1), update("total = total + 0.1", 1)],
    ),
    "numbered keys and their references": ([refund(7), refund(8, "ink")], [refund(8, "ink"), refund(7)]),
    "keys that equal the arguments": ([refund(2), refund(1, "ink")], [refund(1, "ink"), refund(2)]),
    "twins told apart by their children": ([refund(7), refund(7, "ink")], [refund(7, "ink"), refund(7)]),
    "a number burnt on the way": (
        [refund(7)],
        [refund(8), "delete from lines; delete from refunds where id = 2", refund(7)],
    ),
    "a number handed out again": (
        ["delete from refunds where id = 1", refund(7)],
        [refund(7), "delete from refunds where id = 1"],
    ),
    "uuids, followed without a foreign key": (
        [ticket("a", "x"), ticket("b", "y")],
        [ticket("b", "y"), ticket("a", "x")],
    ),
    "counted text keys": (
        [ticket("a", "x", True), ticket("b", "y", True)],
        [ticket("b", "y", True), ticket("a", "x", True)],
    ),
    "counted text keys that hold an argument": (
        [ticket("1", "x", True), ticket("2", "y", True)],
        [ticket("2", "y", True), ticket("1", "x", True)],
    ),
    "a list written again": ([call("relist", amounts=[1, 2])], [call("relist", amounts=[2, 1])]),
    "ignored columns": (
        [update("status = 'c', note = 'a'")],
        [update("status = 'c', note = 'b'"), update("note = 'c'", 8)],
    ),
    "unordered arrays": ([update("""tags = '["a","b","c"]'""")], [update("""tags = '["c", "a", "b"]'""")]),
    "an unordered array shuffled": ([], [update("""tags = '["b","a"]'""")]),
    "json objects": ([update("""meta = '{"a":1,"b":2}'""")], [update("""meta = '{"b": 2.0, "a": 1}'""")]),
    "stamps": ([update("closed_at = current_timestamp")], ["select 1", update("closed_at = datetime('now')")]),
    "either of two equal rows": (["delete from log where rowid = 1"], ["delete from log where rowid = 2"]),
    "a full-text index": (
        ["insert into search values ('a')", "insert into search values ('b')"],
        ["insert into search values ('b'), ('a')"],
    ),
}
DIFFERENT = {
    "nothing done": ([CANCEL], [], [("missing", "orders")]),
    "the wrong row": ([CANCEL], [update("status = 'cancelled'", 8)], [("missing", "orders"), ("extra", "orders")]),
    "the wrong value": ([CANCEL], [update("status = 'gone'")], [("wrong", "orders")]),
    "one column too many": ([CANCEL], [CANCEL, update("total = 0")], [("wrong", "orders")]),
    "deleted, not updated": ([CANCEL], ["delete from orders where id = 7"], [("wrong", "orders")]),
    "a cent": ([update("total = 1234567890.12")], [update("total = 1234567890.13")], [("wrong", "orders")]),
    "done twice": ([refund(7)], [refund(7), refund(7)], [("extra", "refunds"), ("extra", "lines")]),
    "a wrong child": ([refund(7)], [refund(7, "ink")], [("wrong", "lines")]),
    "children swapped": ([refund(7), refund(8, "ink")], [refund(8), refund(7, "ink")], [("wrong", "lines")] * 2),
    "a child of the old row": ([refund(8)], [refund(8), "update lines set refund_id = 1"], [("wrong", "lines")]),
    "notes swapped between uuids": (
        [ticket("a", "x"), ticket("b", "y")],
        [ticket("a", "y"), ticket("b", "x")],
        [("wrong", "notes")] * 2,
    ),
    "a key built from an argument": (
        [call("code", code="12a")],
        [call("code", code="14c")],
        [("missing", "codes"), ("extra", "codes")],
    ),
    "a key looked up elsewhere": (
        [call("flag", total=0.7)],
        [call("flag", total=5)],
        [("missing", "flags"), ("extra", "flags")],
    ),
    "a key that the tool respells": (
        [call("block", phone="07700 1")],
        [call("block", phone="07700 2")],
        [("missing", "codes"), ("extra", "codes")],
    ),
    "chosen numbers that happen to be the next": (
        [call("number", id=2, amount=10), call("number", id=3, amount=20)],
        [call("number", id=2, amount=20), call("number", id=3, amount=10)],
        [("wrong", "refunds")] * 2,
    ),
    "a table with no key": ([], ["insert into log values ('x', 1)"], [("extra", "log")]),
    "one of two equal rows": (["delete from log"], ["delete from log where rowid = 1"], [("missing", "log")]),
    "a null key": ([], ["update codes set v = 9 where code is null"], [("extra", "codes")] * 2),
    "a table without rowid": ([], ["update pairs set v = 1"], [("extra", "pairs")]),
    "a key respelt": ([], ["update pairs set a = 'P'"], [("extra", "pairs")] * 2),
    "a long blob": ([], ["update files set body = randomblob(500)"], [("extra", "files")]),
    "a stamp chosen": ([update("closed_at = '2026'")], [update("closed_at = '2027'")], [("wrong", "orders")]),
    "a stamp not set": ([update("closed_at = '2026'")], [], [("missing", "orders")]),
    "a stamp touched": ([], [update("closed_at = '2026'", 8)], [("extra", "orders")]),
    "a stamp cleared": ([update("closed_at = '2026'", 8)], [update("closed_at = null", 8)], [("wrong", "orders")]),
    "an unordered array with a repeat": ([], [update("""tags = '["a","b","b"]'""")], [("extra", "orders")]),
    "full-text content": ([], ["insert into search values ('a')"], [("extra", "search_content")]),
}


async def shop(make_world, steps, settings=SETTINGS, **task):
    return await make_world(
        SHOP, TOOLS, [{"id": "a", "query": "q", "solution": solution(*steps), **task}], world=settings
    )


@pytest.mark.parametrize("case", SAME)
async def test_same_end_state_passes(make_world, case):
    expected, actual = SAME[case]
    world = await shop(make_world, expected)
    assert (await grade(world, *actual)).differences == ()


@pytest.mark.parametrize("case", DIFFERENT)
async def test_other_end_state_fails_with_its_rows(make_world, case):
    expected, actual, differences = DIFFERENT[case]
    verdict = await grade(await shop(make_world, expected), *actual)
    assert sorted((d.kind, d.table) for d in verdict.differences) == sorted(differences)
    assert not verdict.passed


async def test_a_difference_shows_both_rows_without_ignored_columns(make_world):
    (difference,) = (await grade(await shop(make_world, [CANCEL]), update("status = 'gone'"))).differences
    assert (difference.key, difference.columns) == ({"id": 7}, ("status",))
    assert (difference.expected["status"], difference.actual["status"]) == ("cancelled", "gone")
    assert "note" not in difference.actual


def log(*rows):
    return f"insert into log values {', '.join(map(repr, rows))}"


@pytest.mark.parametrize(
    ("expected", "actual", "reason"),
    [
        ([log(("pay", 7))], [log(("pay", 4242))], "left a wrong value in log: n is 4242, expected 7"),
        (
            [log(("a", 1), ("b", 2))],
            [log(("b", 3))],
            "left a wrong value in log: n is 3, expected 2; did not insert log(event='a', n=1)",
        ),
        ([], [log(("pay", 7))], "should not have inserted log(event='pay', n=7)"),
        (["update log set n = 2 where rowid = 1"], [], "did not update log: n is 1, expected 2"),
        (["delete from log where rowid = 1"], [], "did not delete log(event='x', n=1)"),
        ([], ["delete from log where rowid = 1"], "should not have deleted log(event='x', n=1)"),
        ([], ["insert into codes values (null, 9)"], "should not have inserted codes(code=None, v=9)"),
    ],
)
async def test_a_row_with_no_key_is_named_by_its_values(make_world, expected, actual, reason):
    assert (await grade(await shop(make_world, expected), *actual)).reason == reason


async def test_natural_keys_are_always_compared(make_world):
    world = await shop(make_world, [refund(7), refund(8)], "natural_keys: [refunds.id]")
    assert not (await grade(world, refund(8), refund(7))).passed


async def test_an_ignored_key_still_ties_rows_together(make_world):
    world = await shop(make_world, [refund(7), refund(8, "ink")], "ignore: [refunds.id]")
    assert (await grade(world, refund(8, "ink"), refund(7))).passed
    assert not (await grade(world, refund(8), refund(7, "ink"))).passed


async def test_a_reference_without_a_foreign_key_can_be_declared(make_world):
    def logged(order):
        return [refund(order), "insert into log select order_id, id from refunds order by id desc limit 1"]

    for settings, passes in [("references: {log.n: refunds.id}", True), ("", False)]:
        world = await shop(make_world, [*logged(7), *logged(8)], settings)
        assert (await grade(world, *logged(8), *logged(7))).passed is passes


async def test_expect_reads_false_as_false(make_world):
    world = await shop(
        make_world, [], expect=["select 'false'", "select null", "select 1 union select 0", "select 'true'"]
    )
    assert [check.passed for check in (await grade(world)).checks] == [False, False, False, True]


async def test_expect_allows_several_end_states_within_may_change(make_world):
    expect = ["select count(*) = 1 from refunds where order_id = 7", "select 1 from lines"]
    world = await shop(make_world, [refund(7)], expect=expect, may_change=["refunds", "LINES"])
    assert (await grade(world, refund(7, "anything"))).passed
    assert [check.passed for check in (await grade(world)).checks] == [False, False]
    assert [(d.kind, d.table) for d in (await grade(world, refund(7), CANCEL)).differences] == [("extra", "orders")]
