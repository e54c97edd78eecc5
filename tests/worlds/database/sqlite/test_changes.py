"""SQLite's own features, through `db` and through a server's connection."""

import asyncio
from contextlib import AsyncExitStack
from itertools import product

import pytest
import servers
from support import call, grade, solution, write_world

from forkyard import open_world
from forkyard.worlds.database.tasks import DatabaseTask

SCHEMA = """
create table places (id integer primary key, name text);
create virtual table place_boxes using rtree(id, west, east, +label);
create virtual table zones using geopoly(name);
create virtual table words using fts5(title, body, content='', tokenize = 'porter');
create virtual table bare using fts5(body, content='', columnsize=0, detail=none);
create virtual table old_words using fts4(title, body, content="");
create table notes (id integer primary key, body text, remark text);
create virtual table kept using fts5(body, remark, content=notes, content_rowid=id);
create trigger notes_in after insert on notes begin
    insert into kept (rowid, body, remark) values (new.id, new.body, new.remark); end;
create trigger notes_out after delete on notes begin
    insert into kept (kept, rowid, body, remark) values ('delete', old.id, old.body, old.remark); end;
create trigger notes_changed after update on notes begin
    insert into kept (kept, rowid, body, remark) values ('delete', old.id, old.body, old.remark);
    insert into kept (rowid, body, remark) values (new.id, new.body, new.remark); end;
create table pages (body text);
create virtual table by_hand using fts5(body, content='pages');
create virtual table old_by_hand using fts4(content="pages");
create table stock (twice as (n * 2), sku text collate nocase primary key, n int, code text unique) without rowid;
create table accounts (id integer primary key, balance int);
create table tokens (id text primary key default (hex(randomblob(8))), owner text, at text);
create table bills (id integer primary key, code text as ('B-' || id) unique, label text, total int,
                    tax as (total / 10));
create table payments (bill text references bills (code), copy text);
create table log (event text, at text);
insert into places values (1, 'a'), (7, 'b');
insert into place_boxes values (1, 0, 1, 'a');
insert into words (rowid, title, body) values (1, 'red', 'fox');
insert into bare (rowid, body) values (1, 'fox');
insert into old_words (docid, title, body) values (1, 'red', 'fox');
insert into notes values (1, 'fox', '');
insert into pages values ('fox');
insert into by_hand (by_hand) values ('rebuild');
insert into old_by_hand (old_by_hand) values ('rebuild');
insert into stock values ('a', 1, 'x');
insert into accounts values (1, 10), (2, 20);
insert into tokens values ('t1', 'a', 'then'), ('t2', 'b', 'then');
insert into log values ('a', '1'), ('b', '2'), ('c', '3');
pragma writable_schema = on;
insert into sqlite_schema values ('table', 'vectors', 'vectors', 0, 'CREATE VIRTUAL TABLE vectors USING absent(x)');
pragma writable_schema = reset;
"""


def place(name, east):
    return f"""insert into places (name) values ('{name}');
               insert into place_boxes select max(id), 0, {east}, null from places"""


def box(east):
    return f"update place_boxes set east = {east}"


def zone(top):
    return f"insert into zones values ('[[0,0],[1,0],[1,{top}],[0,0]]', 'z')"


def word(body, table="words"):
    return f"insert into {table} (rowid, body) values (5, '{body}')"


def page(body):
    return f"insert into pages values ('{body}')"


def indexed(body, table="by_hand"):
    return f"insert into {table} (rowid, body) values (2, '{body}')"


def accounts(*balances):
    return "delete from accounts; " + "; ".join(f"insert into accounts (balance) values ({n})" for n in balances)


def saved(first, second):
    return f"delete from accounts; insert into accounts values (1, {first}), (2, {second})"


def bill(total, prefix="N"):
    return f"""insert into bills (total) values ({total});
               update bills set label = printf('{prefix}-%04d', id) where label is null"""


def paid(total):
    return f"insert into payments select code, label from bills where total = {total}"


def room(number, total):
    return f"insert into bills (label, total) values ('Room {number}', {total})"


REOPEN = "delete from accounts where id = 2; insert into accounts (balance) values (5)"
OPEN = "insert into accounts (balance) values (6)"
ROTATE = "delete from tokens where owner = 'b'; insert into tokens (owner) values ('b')"
UNWORD = "insert into words (words, rowid, title, body) values ('delete', 1, 'red', 'fox')"
CASES = {
    "a box deleted, not added": ([place("c", 2)], ["delete from place_boxes"], {"places", "place_boxes"}),
    "a box moved elsewhere": ([box(2)], [box(3)], {"place_boxes"}),
    "a box moved back": ([], [box(3), box(1)], set()),
    "a box's label": ([], ["update place_boxes set label = 'x'"], {"place_boxes"}),
    "boxes in another order": ([place("c", 2), place("d", 3)], [place("d", 3), place("c", 2)], set()),
    "boxes swapped": ([place("c", 2), place("d", 3)], [place("c", 3), place("d", 2)], {"place_boxes"}),
    "shapes in another order": ([zone(1), zone(2)], [zone(2), zone(1)], set()),
    "another shape": ([zone(1)], [zone(2)], {"zones"}),
    "words deleted, not added": ([word("hen")], [UNWORD], {"words"}),
    "other words": ([word("a hen")], [word("hen a")], {"words"}),
    "an index laid out anew": ([word("hen")], [word("hen"), "insert into words (words) values ('optimize')"], set()),
    "an index emptied": ([], ["insert into words (words) values ('delete-all')"], {"words"}),
    "an index with no sizes": ([word("hen", "bare")], [word("cow", "bare")], {"bare"}),
    "an fts4 index": ([word("hen", "old_words")], [word("cow", "old_words")], {"old_words"}),
    "an index that triggers keep": (
        ["update notes set body = 'hen', remark = 'a'"],
        ["update notes set body = 'hen', remark = 'b'; insert into kept (kept) values ('rebuild')"],
        set(),
    ),
    "that index emptied": ([], ["insert into kept (kept) values ('delete-all')"], {"kept"}),
    "a row left out of an index": ([page("hen"), indexed("hen")], [page("hen")], {"by_hand"}),
    "a row indexed wrongly": ([page("hen"), indexed("hen")], [page("hen"), indexed("cow")], {"by_hand"}),
    "a row indexed at once": ([page("hen"), indexed("hen")], [f"{page('hen')}; {indexed('hen')}"], set()),
    "a row left out of an fts4 index": ([page("hen"), indexed("hen", "old_by_hand")], [page("hen")], {"old_by_hand"}),
    "a computed column and no rowid": (["update stock set n = 2"], ["replace into stock values ('a', 2, 'x')"], set()),
    "its wrong value": (["update stock set n = 2"], ["update stock set n = 3"], {"stock"}),
    "text that is not UTF-8": (
        ["update places set name = cast(x'ff' as text)"],
        ["update places set name = cast(x'fe' as text)"],
        {"places"},
    ),
    "its row pushed out": (
        ["insert into stock values ('b', 1, null)", "delete from stock where sku = 'a'", "update stock set code = 'x'"],
        ["replace into stock values ('b', 1, 'x')"],
        set(),
    ),
    "codes spelt from keys": ([bill(10), bill(20), paid(10)], [bill(20), bill(10), paid(10)], set()),
    "another row's code": ([bill(10), bill(20), paid(10)], [bill(20), bill(10), paid(20)], {"payments"}),
    "a code's other letters": ([bill(10), bill(20)], [bill(20, "X"), bill(10)], {"bills"}),
    "text that happens to hold the key": ([room(1, 10), room(2, 20)], [room(1, 20), room(2, 10)], {"bills"}),
    "numbers handed out again": ([accounts(1, 2)], [accounts(2, 1)], set()),
    "numbers handed out to equal rows": ([accounts(10, 20)], [accounts(20, 10)], set()),
    "the last number, or a new one": ([REOPEN, OPEN], [OPEN, REOPEN], set()),
    "the last rows updated": (
        ["update accounts set balance = id"],
        ["update accounts set balance = 3 - id"],
        {"accounts"},
    ),
    "a random key in an old row's place": ([ROTATE], [ROTATE], set()),
    "replace for update": (
        ["update tokens set owner = 'c' where id = 't1'"],
        ["replace into tokens values ('t1', 'c', 'then')"],
        set(),
    ),
}


@pytest.fixture(scope="module")
def worlds(tmp_path_factory):
    with asyncio.Runner() as runner:
        stack, opened = AsyncExitStack(), {}
        for kind, setting in (("tools", ""), ("server", servers.SETTING)):
            settings = f"ignore: [notes.remark]\nstamps: [tokens.at, log.at]\n{setting}"
            folder = write_world(tmp_path_factory.mktemp(kind), SCHEMA, world=settings, server=servers.by_hand())
            opened[kind] = runner.run(stack.enter_async_context(open_world(folder)))

        def wrong_tables(kind, expected, actual, **more):
            task = DatabaseTask(id="t", query="q", solution=solution(*expected), **more)
            return {difference.table for difference in runner.run(grade(opened[kind], *actual, task=task)).differences}

        yield wrong_tables
        runner.run(stack.aclose())


MIRRORED = [
    *("boxes in another order", "boxes swapped", "other words", "an index that triggers keep", "that index emptied"),
    *("a row left out of an index", "its wrong value", "numbers handed out to equal rows", "the last rows updated"),
    *("the last number, or a new one", "a random key in an old row's place"),
]


@pytest.mark.parametrize(("kind", "case"), [*product(["tools"], CASES), *product(["server"], MIRRORED)])
def test_grading(worlds, kind, case):
    expected, actual, tables = CASES[case]
    assert worlds(kind, expected, actual) == tables


def run(script):
    return call("run", code=f"db.executescript({script!r}) and None")


DELETE = "delete from log where event = 'a'"
SPILL = "pragma cache_size = 1; begin; insert into log select zeroblob(100000), '' from accounts"
OWN_CONNECTION = {
    "vacuum": ([DELETE], [run(f"{DELETE}; pragma page_size = 512; vacuum")], set()),
    "a write that is only in the log": ([], [run("pragma journal_mode = wal"), DELETE], {"log"}),
    "a lock that is kept": (
        [],
        [run(f"pragma locking_mode = exclusive; pragma journal_mode = wal; {DELETE}")],
        {"log"},
    ),
    "a transaction left open": ([], [run(f"begin; {DELETE}")], set()),
    "one that has spilled into the file": ([], [run(SPILL)], set()),
    "rows saved under their own numbers": ([saved(1, 2)], [saved(2, 1)], {"accounts"}),
    "an index damaged": ([], ["update words_data set block = x'ffffffff' where id > 10"], {"(schema)"}),
    "a table renamed and back": (
        [],
        [run("alter table accounts rename to a; alter table a rename to accounts")],
        set(),
    ),
}


@pytest.mark.parametrize("case", OWN_CONNECTION)
def test_what_a_program_does_with_its_own_connection(worlds, case):
    expected, actual, tables = OWN_CONNECTION[case]
    assert worlds("server", expected, actual) == tables


def test_the_numbers_of_a_setups_rows_are_handed_out_again_too(worlds):
    def again(*balances):
        return accounts(*balances).replace("accounts;", "accounts where id > 2;")

    assert worlds("server", [again(1, 2)], [again(2, 1)], setup=f"{OPEN}; {OPEN}") == set()
