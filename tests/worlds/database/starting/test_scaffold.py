"""`init --database`, on a SQLite file and on a real PostgreSQL."""

import sqlite3
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import forkyard

from forkyard import BadInput, open_world
from forkyard.worlds.database.settings import read_settings
from forkyard.worlds.database.starting.masks import Masks
from forkyard.worlds.database.starting.scaffold import from_database

SHOP = """
create table customers (id integer primary key, email varchar(40) unique, name text, born date, profile json,
    referrer integer references customers, joined timestamp default current_timestamp, touched timestamp);
create table products (maker text, code integer, "class" text check ("class" in ('a', 'b')), primary key (maker, code));
create table "Order Lines" (id integer primary key, email varchar(40) references customers (email), maker text,
    code integer, status text, due_at timestamp, updated_at timestamp, foreign key (maker, code) references products);
create table mail (recipient text);
insert into customers (id, email, name, born, profile, referrer) values
    (4, 'dora@secret.org', 'Dora Secret', '1990-01-04', null, null),
    (3, 'carl@secret.org', 'Carl Secret', '1990-01-03', null, 4),
    (1, 'anna@secret.org', 'Anna Secret', '1990-01-01', '{"street": "Secret Lane 1"}', 3),
    (2, 'bert@secret.org', 'Bert Secret', '1990-01-02', null, 1);
insert into products values ('x', 1, 'a'), ('x', 2, 'b'), ('y', 1, 'a'), ('y', 2, 'b');
insert into "Order Lines" (id, email, maker, code, status) values
    (1, 'bert@secret.org', 'x', 2, 'open'), (2, 'anna@secret.org', 'y', 2, 'sent'),
    (3, 'anna@secret.org', 'x', 1, 'open');
insert into mail values ('anna@secret.org');
"""
SQLITE = """
create trigger touch after update on customers
    begin update customers set touched = datetime('now') where id = new.id; end;
create virtual table search using fts5(name, content=customers, content_rowid=id);
insert into search (search) values ('rebuild');
analyze;
"""
POSTGRES = """
create function touch() returns trigger language plpgsql as 'begin new.touched := clock_timestamp(); return new; end';
create trigger touch before update on customers for each row execute function touch();
create materialized view names as select name from customers;
do $$ begin execute format('alter database %I set timezone = ''Asia/Tokyo''', current_database()); end $$;
"""


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def database(request, tmp_path):
    if request.param == "postgresql":
        return request.getfixturevalue("make_database")(SHOP + POSTGRES)
    with closing(sqlite3.connect(path := tmp_path / "shop.db")) as connection:
        connection.executescript(SHOP + SQLITE)
    return str(path)


def everything(folder):
    return b"".join(path.read_bytes() for path in folder.iterdir()).lower()


async def test_a_world_from_a_database_works_at_once(read, database, tmp_path):
    forkyard("init", folder := tmp_path / "world", "--database", database)
    assert forkyard("check", folder).stdout == "4 tasks, 0 problems\n"
    assert read_settings(folder).stamps == ()
    if password := urlsplit(database).password:
        assert password.encode() not in everything(folder)
        assert await read(folder, "show timezone", checked=False) == [[("Asia/Tokyo",)]]


async def test_a_date_that_the_agent_chooses_is_graded_though_its_default_reads_the_clock(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as connection:
        connection.executescript("""
            create table loans (id integer primary key, due text default (date('now', '+14 days')));
            insert into loans values (1, '2027-01-10'), (2, '2027-01-20')""")
    await from_database(tmp_path / "world", str(tmp_path / "a.db"), None, None, [])
    async with open_world(tmp_path / "world") as world:
        for due, passes in (("2027-01-20", True), ("1999-12-31", False)):
            async with world.open(task := world.tasks[-1], 0) as instance:
                call = task.solution[0].model_copy(update={"arguments": {"id": 1, "due": due}})
                await instance.step(call.to_call())
                assert (await instance.grade([])).passed == passes


@pytest.mark.parametrize(
    ("root", "kept"),
    [(None, [[1, 2, 3, 4], [1], [1, 2]]), ("Customers", [[1, 3, 4], [2, 3], [1, 2]])],
)
async def test_a_subset_keeps_foreign_keys_whole(read, database, tmp_path, root, kept):
    await from_database(folder := tmp_path / "world", database, 1, root, [])
    queries = [
        "select id from customers order by 1",
        'select id from "Order Lines" order by 1',
        "select code from products order by 1",
    ]
    assert await read(folder, *queries) == [[(n,) for n in table] for table in kept]
    assert (b"bert" in everything(folder)) == (root is None)


async def test_masks_are_consistent_and_leave_no_trace(read, database, tmp_path):
    masks = ["customers.email", "customers.name", "customers.born", "customers.profile", "mail.recipient"]
    await from_database(folder := tmp_path / "world", database, None, None, masks)
    assert b"secret" not in everything(folder)
    (anna,), owners = await read(
        folder,
        "select email, name, born, touched from customers join mail on recipient = email",
        'select c.id from "Order Lines" l join customers c using (email) order by l.id',
    )
    assert anna[0].endswith("@example.com") and anna[1].istitle() and anna[2] != "1990-01-01" and anna[3] is None
    assert owners == [(2,), (1,), (1,)]


@pytest.mark.parametrize(
    ("root", "masks", "message"),
    [
        (None, ["customers.emial"], "did you mean 'customers.email'"),
        (None, ["products.class"], "products.class does not take made-up values"),
        ("customer", [], "did you mean 'customers'"),
    ],
)
async def test_bad_input_writes_nothing(database, tmp_path, root, masks, message):
    with pytest.raises(BadInput, match=message):
        await from_database(tmp_path / "world", database, 5, root, masks)
    assert not (tmp_path / "world").exists()


@pytest.mark.slow
async def test_postgresql_keys_arrays_addresses_and_partitions(read, make_database, tmp_path):
    source = make_database("""
        create table people (id int generated always as identity primary key, mails text[], ip inet, doc jsonb);
        insert into people (mails, ip, doc)
            select array['secret@corp.com', null], '192.168.100.101', '"secret"' from generate_series(1, 30);
        create table payments (person int, n int) partition by range (n);
        create table rest partition of payments default;
        alter table rest add foreign key (person) references people;
        insert into payments values (29, 1);""")
    masks = [f"people.{column}" for column in ("id", "mails", "ip", "doc")]
    await from_database(folder := tmp_path / "world", source, 3, None, masks)
    assert b"secret" not in everything(folder) and b"192.168.100" not in everything(folder)
    [(mails,)], [(highest,)], [(new,)] = await read(
        folder,
        "select mails from people join payments on person = id",
        "select max(id) from people",
        "insert into people default values returning id",
    )
    assert mails[0].endswith("@example.com") and mails[1] is None and new > highest


def test_text_that_only_starts_with_a_date_is_masked_whole():
    note, moment = "2025-03-01 Jane Doe called from 555-0101", "2025-03-01T10:00:00Z"
    masks = Masks([note, moment])
    assert "Jane" not in masks.of(note) and "555-0101" not in masks.of(note)
    assert masks.of(moment) != moment and masks.of(moment).endswith("T10:00:00Z")


async def test_a_database_without_rows_or_plain_names(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as connection:
        connection.executescript('''create table empty (a);
            create table """"""" 表" ("from" text primary key, "{x}" int);
                                    insert into """"""" 表" values ('007', 1)''')
    await from_database(tmp_path / "world", str(tmp_path / "a.db"), None, None, [])
    assert forkyard("check", tmp_path / "world").stdout == "2 tasks, 0 problems\n"


@given(
    st.sets(
        st.integers(-50, 2**31 - 1) | st.integers(0, 12) | st.text("aB1 é@.-", min_size=1, max_size=5).filter(str.strip)
    )
)
def test_masks_are_one_to_one_and_never_a_real_value(values):
    values = [value for value in values if any(char.isalnum() for char in str(value))]
    masks = Masks(values)
    masked = [masks.of(value) for value in values]
    assert masked == [masks.of(value) for value in values]
    assert len(set(masked)) == len(values) and not set(masked) & set(values)
    assert list(map(type, masked)) == list(map(type, values))
