"""`init --mask` leaves no masked value in the world, and spares what only looks like one."""

import json
import random
import re
import sqlite3
from contextlib import closing

import pytest
from support import forkyard

from forkyard import BadInput
from forkyard.worlds.database.starting.finder import MaskedValue, fold, rarity
from forkyard.worlds.database.starting.masks import Masks
from forkyard.worlds.database.starting.rewriting import Rewriter
from forkyard.worlds.database.starting.scaffold import from_database

SHOP = """
create table customers (id integer primary key, email text unique default 'anna@hidden.org', name text, nick text,
    phone text, age integer, born date, profile json);
create table orders (id integer primary key, contact text, customer_id integer, quantity integer, placed date,
    color text check (color in ('Brown', 'Blue')), status text, note text, extra json, raw bytea,
    approver text check (approver in ('bert@hidden.org', 'nobody')),
    loud text generated always as (upper(contact)) stored);
create table visits (dob date, first_name text, ref text);
create index of_anna on orders (status) where contact = 'anna@hidden.org';
create view annas as select * from orders where contact = 'anna@hidden.org';
insert into customers values
    (1, 'anna@hidden.org', 'Annika O''Quist', 'Will', '+1 555-010-7788', 30, '1990-01-04', '{"pet": "Zorblax"}'),
    (2, 'bert@hidden.org', 'Bertil Løvgren', 'Brown', 'unknown', 2, '1985-06-07', '{"bert@hidden.org": "dark"}');
insert into orders (id, contact, customer_id, quantity, placed, color, status, note, extra, raw, approver) values
    (1, 'anna@hidden.org', 1, 30, '1990-01-04', 'Brown', 'unknown', 'We will ship 30. Will you sign?',
        '{"to": ["ANNA@HIDDEN.ORG"],  "n": 0.10000000000000000001, "age": 30}', 'x anna@hidden.org', 'nobody'),
    (2, 'Bert@Hidden.org', 2, 2, '2026-01-01', 'Blue', 'dark', 'Annika O''Quist (born 1990-01-04) rang 15550107788',
        '{"who": "Bertil L\\u00f8vgren", "anna@hidden.org": "Zorblax", "was": "1985-06-07"}', null, 'bert@hidden.org'),
    (3, 'guest@other.org', 2, 1, '2026-01-02', 'Blue', 'open', 'Ask Will about it', null, null, 'nobody');
insert into visits values ('1990-01-04', 'Annika', 'call +44 20 7946 0000');
"""
SQLITE = """
create table gone as select * from customers; drop table gone;
create trigger copy after insert on orders -- for Annika O'Quist
    begin insert into visits (ref) values ("anna@hidden.org"); end;
create virtual table over using fts5(note, content=orders, content_rowid=id);
insert into over (over) values ('rebuild');
create virtual table own using fts5(body); insert into own values ('from anna@hidden.org about lamps');
create virtual table old using fts4(body); insert into old values ('from anna@hidden.org');
create virtual table bare using fts5(body, content=''); insert into bare values ('anna@hidden.org');
create table garbled (text); insert into garbled values (cast(x'ff20' || 'anna@hidden.org' as text));
create index by_contact on orders (contact); analyze;
"""
POSTGRES = """
create type staff as enum ('anna@hidden.org', 'nobody');
create table more (who staff, all_of text[], doc jsonb, page xml, words tsvector);
insert into more values ('anna@hidden.org', array['anna@hidden.org', null, 'x'], '{"a": "anna@hidden.org"}',
    '<a>Annika O&apos;Quist</a>', to_tsvector('english', 'lamps for Bertil Løvgren, anna@hidden.org'));
comment on table orders is 'Ask Annika O''Quist';
create function boss() returns text language plpgsql as $$ begin return $x$anna@hidden.org$x$; end $$;
create materialized view contacts as select contact from orders;
"""
MASKS = [f"customers.{column}" for column in ("id", "email", "name", "nick", "phone", "age", "born", "profile")]
SECRETS = [
    "1985-06-07",
    "hidden",
    "annika",
    "quist",
    "bertil",
    "vgren",
    "zorblax",
    "0107788",
    "010-7788",
    b"anna@hidden".hex(),
]


def sqlite_file(tmp_path, script):
    with closing(sqlite3.connect(path := tmp_path / "source.db")) as connection:
        connection.executescript(script)
    return str(path)


def leaks(folder, *printed):
    everything = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    everything = (everything + "".join(printed).encode()).lower()
    return [secret for secret in SECRETS if secret.encode() in everything]


@pytest.mark.parametrize("engine", ["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
async def test_no_masked_value_is_left_anywhere(read, engine, request, tmp_path):
    if engine == "sqlite":
        source = sqlite_file(tmp_path, SHOP + SQLITE)
        found = "select count(*) from own, customers c where own match '\"' || c.email || '\" lamps'"
    else:
        source = request.getfixturevalue("make_database")(SHOP + POSTGRES)
        found = """select count(*) from more, customers c where words @@ plainto_tsquery('english', c.email || ' lamp')
                   and who::text = c.email and all_of = array[c.email, null, 'x'] and doc->>'a' = boss()"""
    printed = forkyard("init", folder := tmp_path / "world", "--database", source, "--mask", ",".join(MASKS)).stdout
    assert leaks(folder, printed) == []
    joined, orders, [(email, name, nick, age, born)], visits, in_view, searched, [(extra,)] = await read(
        folder,
        "select o.id from orders o join customers c on email = lower(contact) and c.id = customer_id order by 1",
        "select quantity, placed, color, status, note from orders order by id",
        "select email, name, nick, age, born from customers where id = (select customer_id from orders where id = 1)",
        "select dob, first_name from visits",
        "select id from annas",
        found,
        "select '=' || cast(extra as text) from orders where id = 1",
        checked=False,
    )
    assert joined == [(1,), (2,)] and in_view == searched == [(1,)]
    assert orders[0] == (30, "1990-01-04", "Brown", "unknown", "We will ship 30. Will you sign?")
    assert orders[1][3] == "dark" and orders[1][4].startswith(f"{name} (born {born}) rang ")
    assert orders[2][4] == f"Ask {nick} about it" and nick != "Will"
    assert visits == [(born, name.split()[0])] and born != "1990-01-04"
    assert extra == f'={{"to": ["{email.upper()}"],  "n": 0.10000000000000000001, "age": {age}}}'
    assert "  orders.contact (2 values)\n" in printed and "  orders.color (1 value)\n" in printed
    assert ("Emptied bare" in printed) == (engine == "sqlite")
    suspects = printed.partition("may be personal")[2]
    assert "orders.contact (email addresses)" in suspects and "visits.ref (phone numbers)" in suspects
    assert "customers." not in suspects and "visits.dob" not in suspects and "orders.approver" not in suspects


async def test_rows_that_a_subset_drops_are_masked_in_those_that_stay(tmp_path):
    source = sqlite_file(tmp_path, SHOP + "update orders set note = 'cc bert@hidden.org'")
    await from_database(folder := tmp_path / "world", source, 1, None, MASKS)
    assert leaks(folder) == []


PEOPLE = """
create table customers (id integer primary key, name text, phone text, address text, dob text, ssn text);
insert into customers values
    (1, 'Sean O''Brien', '+1 415 555 0134', '12 Larkspur Lane, Springfield', '1990-01-04', '078-05-1120'),
    (2, 'Margarethe Ode-Okonkwo', '+442079460958', 'Flat 2, Hauptstraße 5, Bonn', '1985-12-30', null),
    (3, 'Will Brown', '0171 2345678', '9 Quince Road Apt 4 Salem', null, null);
create table copies (id integer primary key, value);
create table visits (born text, placed text);
insert into visits values ('1990-01-04 00:00:00', '1990-01-04T00:00:00Z'), (null, 'a'), (null, 'b');
"""
COPIES = {
    "5550134": ["415 555 0134", "(415) 555-0134", 4155550134, 14155550134, '{"n": 4155550134}', "0014155550134"],
    "79460958": ["020 7946 0958", "+44 (0)20 7946 0958", "ring 02079460958.", "011442079460958"],
    "2345678": ["+49 171 2345678", "+491712345678", 1712345678],
    "78051120": [78051120],
    "brien": ["Mr O\u2019Brien", "Mr O\u02bcBrien", "/u/obrien"],
    "okonkwo": ["/u/okonkwo", '{"user": "okonkwo"}'],
    "margarethe": ["hi margarethe", "\ufeffhi Margarethe".encode("utf-16-be"), "hi Margarethe".encode("utf-16-le")],
    "larkspur": ["ship to 12 Larkspur Lane", b"\xff\0\x90" + "12 Larkspur Lane".encode("utf-16-le") + b"\x90\x90"],
    "hauptstra": ["at Hauptstraße 5."],
    "quince": ["9 Quince Road"],
}
OTHERS = ["we will paint Flat 2 brown", "Springfield", "Apt 4", 12344155550134, "415 555 0135"]


async def test_the_parts_and_other_forms_of_a_value_are_masked(tmp_path):
    values = [value for forms in COPIES.values() for value in forms]
    with closing(sqlite3.connect(source := sqlite_file(tmp_path, PEOPLE))) as connection, connection:
        connection.executemany("insert into copies values (?, ?)", enumerate(values + OTHERS))
    masks = [f"customers.{column}" for column in ("name", "phone", "address", "dob", "ssn")]
    report = await from_database(folder := tmp_path / "world", source, None, None, masks)
    with closing(sqlite3.connect(folder / "database.db")) as connection:
        new = [value for (value,) in connection.execute("select value from copies order by id")]
        name, phone, address, dob = connection.execute("select name, phone, address, dob from customers").fetchone()
        assert connection.execute("select born from visits").fetchone() == (f"{dob} 00:00:00",)
    left = [re.sub(r"\\x00|\W", "", str(value).lower()) for value in new[: len(values)]]
    assert [text for text in left if any(secret in text for secret in COPIES)] == []
    assert new[len(values) :] == OTHERS and list(map(type, new)) == list(map(type, values + OTHERS))
    masked = dict(zip(values, new, strict=False))
    assert phone == "+1 " + masked["415 555 0134"] and str(masked[14155550134]) == re.sub(r"\D", "", phone)
    assert masked["ship to 12 Larkspur Lane"] == "ship to " + address.split(",")[0]
    assert masked["Mr O\u2019Brien"] == "Mr " + name.split()[1].replace("'", "\u2019")
    assert "  visits.placed (1 value)" in report


async def test_first_tasks_quote_nothing_that_looks_personal(tmp_path):
    source = sqlite_file(
        tmp_path,
        """create table people (id integer primary key, contact text, salary integer);
        insert into people values (1, 'anna@hidden.org', 71234), (2, 'bert@hidden.org', 71235);
        create table logins (email text primary key, state text);
        insert into logins values ('anna@hidden.org', 'on'), ('bert@hidden.org', 'off');
        create table staff (id integer primary key, salary integer); insert into staff values (1, 71234)""",
    )
    await from_database(tmp_path / "world", source, None, None, [])
    tasks = (tmp_path / "world" / "tasks.yaml").read_text()
    assert "set-people-contact" in tasks and "set-staff-salary" in tasks
    assert "hidden" not in tasks and "7123" not in tasks


async def test_personal_columns_are_named_when_nothing_is_masked(tmp_path):
    report = await from_database(tmp_path / "world", sqlite_file(tmp_path, SHOP), None, None, [])
    assert {"  customers.name (names)", "  orders.contact (email addresses)"} <= set(report)
    assert not any("quantity" in line or "status" in line or "hidden" in line for line in report)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (
            "create table t (c check (c like '%.org')); insert into t values ('anna@hidden.org')",
            "t.c holds masked values, and does not take made-up values",
        ),
        ("create view annika_o_quist_orders as select 1", "a name in the schema holds a masked value"),
    ],
)
async def test_a_copy_that_cannot_be_masked_stops_init(tmp_path, more, message):
    with pytest.raises(BadInput, match=message) as refusal:
        await from_database(tmp_path / "world", sqlite_file(tmp_path, SHOP + more), None, None, MASKS)
    assert not (tmp_path / "world").exists() and leaks(tmp_path / "world", str(refusal.value)) == []


@pytest.mark.slow
async def test_postgresql_enums_addresses_and_units(read, make_database, tmp_path):
    source = make_database("""
        create type pet as enum ('Zorblax', 'Bertil');
        create table people (id int primary key, surname text, pet pet, ip inet, photo bytea);
        insert into people values (1, 'Day', 'Zorblax', '10.1.2.3', '\\x00ff00ff00ff00ff00ff'),
            (2, 'Quist', 'Bertil', null, null);
        create table log (line text, thumb bytea);
        insert into log select 'from 10.1.2.3', photo from people;
        create view days as select date_trunc('day', now()) from people where surname = 'Day';
        create function f() returns text language plpgsql as $f$ begin return $$it's$$ || $$Quist$$; end $f$""")
    await from_database(
        folder := tmp_path / "w", source, None, None, [f"people.{c}" for c in ("surname", "pet", "ip", "photo")]
    )
    assert leaks(folder) == [] and "00ff00ff00ff" not in (folder / "schema.sql").read_text()
    joined = "select id from people join log on line = 'from ' || host(ip) and thumb = photo"
    assert await read(folder, joined, "select count(*) from days", checked=False) == [[(1,)], [(1,)]]


def test_a_picture_keeps_its_bytes_but_for_a_long_value():
    picture = random.Random(0).randbytes(20_000) + b"\0photo of Bob, anna@x.org\0"
    assert rewritten("Bob", picture)[0] == picture
    new, mask = rewritten("anna@x.org", picture)
    assert new == picture.replace(b"anna@x.org", mask.encode())


def rewritten(value, text):
    rewriter = Rewriter({fold(value): MaskedValue(value, rarity(value), False)}, masks := Masks([value]))
    return rewriter.value(text, lambda folded, key: False), masks.of(value)


@pytest.mark.parametrize(
    ("value", "before", "written", "after"),
    [
        ("anna@x.org", "<mailto:", "anna@x.org", ">."),
        ("anna@x.org", "/find?q=a%20", "anna%40x.org", "&n=1"),
        ("anna@x.org", "/go?to=id%3D", "anna%2540x.org", ""),
        ("anna@x.org", "one\\n", "anna@x.org", ""),
        ("anna@x.org", "export_", "anna@x.org", "_2026.csv"),
        ("José Núñez", "to ", "JOSE NUNEZ", "!"),
        ("José Núñez", "to ", "Jose\u0301 Nu\u0301n\u0303ez", "!"),
        ("Anna Quist", "/home/", "anna.quist", "/"),
        ("Quist", "user ", "quist", "42"),
        ("(555) 010-7788", "+1", "5550107788", ""),
        ("田中", "担当は", "田中", "さんです"),
        ("김철수", "", "김철수", "님께"),
        ("Иванов", "звонил ", "ИВАНОВ", ""),
        ("Straße 12", "", "STRASSE 12", ", Bonn"),
        ("10115", "Hof 1, ", "10115", " Berlin"),
        ("Li", "Dr ", "Li", " rang"),
        ("May", "Ask ", "May", "."),
    ],
)
def test_a_value_is_found_however_it_is_written(value, before, written, after):
    new, _ = rewritten(value, before + written + after)
    assert new.startswith(before) and new.endswith(after) and fold(written) not in fold(new)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("Al", "Also, a metal ALARM"),
        ("Ann", "Annual planning"),
        ("May", "It may ship in May, or on May 5. May I ask?"),
        ("Mark", "Mark as paid, and mark it"),
        ("M", "Size M"),
        ("7", "7 of 17"),
        ("10115", "10115.50 for part a10115f"),
        ("50000", "a limit of 50000"),
        ("N/A", "Size: N/A"),
        ("Unknown", "Unknown error"),
        ("Therese", "there se"),
        ("10.0.0.1", "from 10.0.0.12"),
    ],
)
def test_a_short_or_common_value_leaves_other_text_alone(value, text):
    assert rewritten(value, text)[0] == text


def test_json_inside_json_is_masked_and_stays_json():
    new, mask = rewritten("Zoë Quist", json.dumps({"body": json.dumps({"to": "Zoë Quist"})}))
    assert json.loads(json.loads(new)["body"]) == {"to": mask}
