"""Very many changed rows are packed and graded in parts, and that must change no verdict."""

import random
from collections import Counter

import pytest
from support import call, grade, solution

from forkyard.core import rows
from forkyard.core.rows import MANY_ROWS, PackedChanges
from forkyard.experiment.evaluation import evaluate
from forkyard.rollout.manifest import Plan
from forkyard.rollout.store import episodes_of
from forkyard.worlds.database import grader, partition

SCHEMA = """
create table orders (id integer primary key, status text, total real, note text, batch integer references batches, at);
create table batches (id integer primary key, name text);
create table tags (name text, owner integer, v, primary key (name, owner));
create table log (event text, n);
create table files (id integer primary key, body blob, size real);
with recursive n(i) as (select 1 union all select i + 1 from n where i < ROWS)
insert into orders select i, 'open', i * 0.1, '', null, 0 from n;
insert into tags select 'tag ' || (id % 3), id, 0 from orders;
insert into log select 'x', id % 7 from orders;
insert into files select id, zeroblob(id % 100), 9e999 from orders;
"""
WRITES = [
    "update orders set status = 'closed' where id % {n} = 0",
    "update orders set status = 'open'",
    "update orders set total = total + 0.{n}",
    "update orders set note = 'ignored {n}'",
    "update orders set at = {n} where id > 10 * {n}",
    "update orders set id = id + 1000 where id % 3 = {n} and id < 1000",
    "delete from orders where id % 5 = {n}",
    "replace into orders select * from orders where id % 4 = {n}",
    "insert into orders (status, total) select 'new', {n} from log limit 9 * {n}",
    "insert into batches (name) values ('b{n}')",
    "insert into batches (name) values ('twin'); update orders set batch = last_insert_rowid() where id % 3 = {n}",
    "update tags set v = v + 1 where owner % {n} = 0",
    "update tags set name = name || '!' where owner % 4 = {n}",
    "update log set n = n + {n}",
    "delete from log where n = {n}",
    "insert into log select 'y', {n} from tags",
]


async def steps_of(world, writes):
    async with world.open(world.tasks[0], 0) as instance:
        for write in writes:
            await instance.step(call("sql", query=write))
        return [exchange.changes for exchange in instance.history]


async def test_parts_give_the_verdicts_that_the_whole_gives(make_world, monkeypatch):
    world = await make_world(SCHEMA.replace("ROWS", "40"), world="ignore: [orders.note]")
    chance, verdicts = random.Random(0), Counter()

    def write():
        return chance.choice(WRITES).format(n=chance.randint(1, 2))

    for _ in range(150):
        wanted = [write() for _ in range(chance.randint(1, 4))]
        done = chance.sample(wanted, len(wanted) - (chance.random() < 0.2)) + [write()] * (chance.random() < 0.3)
        sides = [await steps_of(world, writes) for writes in (wanted, done)]
        columns = world.columns.relaxed({("orders", "at")} if chance.random() < 0.3 else set(), {})
        nets = list(map(grader.net_changes, sides))
        whole = grader.differences(*nets, columns, set())
        with monkeypatch.context() as small:
            for module in (rows, grader, partition):
                small.setattr(module, "MANY_ROWS", 5)
            small.setattr(partition, "BLOCK_ROWS", 3)
            small.setattr(partition, "_PART_ROWS", 30)
            packed = [grader.net_changes(map(rows.compact, steps)) for steps in sides]
            in_parts = grader.differences(*packed, columns, set())
        assert [sorted(map(repr, net)) for net in packed] == [sorted(map(repr, net)) for net in nets], (wanted, done)
        assert bool(in_parts) == bool(whole), (wanted, done)
        verdicts[bool(whole)] += 1
    assert min(verdicts[True], verdicts[False]) > 30


MANY = MANY_ROWS + 1001


@pytest.fixture
async def large(make_world):
    steps = solution("update orders set status = 'closed'")
    return await make_world(SCHEMA.replace("ROWS", str(MANY)), tasks=[{"id": "t", "query": "q", "solution": steps}])


async def test_one_wrong_row_among_many_is_found_and_named(large):
    halves = ["update orders set status = 'closed' where id % 2 = 0", "update orders set status = 'closed'"]
    assert (await grade(large, *halves)).passed
    verdict = await grade(large, "update orders set status = 'closed' where id != 4321")
    assert [one.summary for one in verdict.differences] == [
        "did not update orders(id=4321): status is 'open', expected 'closed'"
    ]
    assert len((await grade(large, "delete from orders")).differences) == grader.MOST_DIFFERENCES


async def test_many_rows_read_as_they_do_a_few_at_a_time(large):
    writes = [
        "update files set size = -9e999, body = randomblob(0) is null where {}",
        "insert into batches (name) select 'b' from orders where {}",
        "delete from files where {}",
    ]
    for write in writes:
        (many,) = await steps_of(large, [write.format("true")])
        few = await steps_of(large, [write.format("id <= 4000"), write.format("id > 4000")])
        assert isinstance(many, PackedChanges)
        assert list(many) == [*few[0], *few[1]]
        assert (len(many), many[:2], many[-1]) == (MANY, few[0][:2], few[1][-1])


async def test_every_one_of_many_rows_is_stored(large, tmp_path):
    await evaluate(Plan(world=large.host.folder, agent="solution"), tmp_path / "run")
    (episode,) = episodes_of(tmp_path / "run")
    changes = episode.exchanges[0].changes
    assert episode.outcome == "pass"
    assert [(change.after["id"], change.after["status"]) for change in changes] == [
        (n, "closed") for n in range(1, MANY + 1)
    ]


RANDOM_TOOLS = """
from forkyard import Database, tool

@tool
def remind(db: Database, parities: list[int], marks: bool) -> str:
    "Log a code for each order."
    for parity in parities:
        db.execute("insert into log select hex(randomblob(8)), id from orders where id % 2 = ?", [parity])
        db.execute("update orders set note = hex(randomblob(8)) where id % 2 = ? and ?", [parity, marks])
        db.execute("update tags set v = hex(randomblob(8)) where owner % 2 = ? and ?", [parity, marks])
    db.execute("update orders set status = 'reminded'")
    return "Done."
"""


@pytest.mark.parametrize("marks", [False, True])
async def test_chance_is_learnt_in_every_column_that_it_fills_and_in_no_other(make_world, monkeypatch, marks):
    def remind(*parities):
        return call("remind", parities=list(parities), marks=marks)

    monkeypatch.setattr(grader, "MANY_ROWS", 5)
    monkeypatch.setattr(grader, "MOST_DIFFERENCES", 5)
    monkeypatch.setattr(partition, "BLOCK_ROWS", 20)
    tasks = [{"id": "t", "query": "q", "solution": solution(remind(0, 1))}]
    world = await make_world(SCHEMA.replace("ROWS", "60"), tools=RANDOM_TOOLS, tasks=tasks)
    assert not (await grade(world, remind(1), remind(1))).passed
    assert (await grade(world, remind(1), remind(0))).passed
