"""`accept` writes `result`. The scripted agents test plumbing, nothing more."""

import json

import pytest
import yaml
from support import write_world

from forkyard import Plan, accept, evaluate, open_world
from forkyard.core.errors import CheckFailed
from forkyard.improve.synthesize.answer_edits import in_json, in_yaml

SHOP = """
create table customers (id integer primary key, name text unique, best integer references orders);
create table orders (id integer primary key, customer integer references customers on delete cascade, status text);
create table items (id integer primary key, "order" integer not null references orders, at text);
create table audit (id integer primary key, what text);
create table a_total (n integer);
create table chat (id integer primary key, said text);
create table tickets (id integer primary key, chat integer not null references chat, version integer default 0, v text);
create table tags (tag text, customer integer references customers on delete set null);
insert into customers values (1, 'Ada', null), (2, 'Bo', null);
insert into orders values (7, 1, 'open'), (8, 2, 'open');
insert into a_total values (0); insert into tags values ('x', null), ('x', null), ('y', 2);
insert into chat values (1, ''); insert into tickets values (1, 1, 0, 'a');
create trigger noted after update of status on orders begin
    insert into audit (what) values (old.status || ' to ' || new.status); update a_total set n = n + 1; end;
create trigger versioned after update on tickets begin update tickets set version = version + 1 where id = new.id; end;
"""


@pytest.fixture
def accepted(tmp_path):
    """The result that is written for these statements."""

    async def accepted(*statements, schema=SHOP, world="ignore: [chat]", **task):
        async def agent(session):
            for statement in statements:
                assert "Error" not in await session.acall("sql", {"query": statement})
            return "Done."

        task = {"id": "a", "query": "Do it.", "solution": []} | task
        folder = write_world(tmp_path / "w", schema, tasks=yaml.safe_dump([task]), world=world)
        await evaluate(Plan(world=str(folder), agent=agent), tmp_path / "run")
        before = (folder / "tasks.yaml").read_text()
        try:
            result = (await accept(tmp_path / "run", "a", 0, result=True)).result
        except CheckFailed:
            assert (folder / "tasks.yaml").read_text() == before
            raise
        async with open_world(folder) as opened:
            assert (opened.tasks[0].result, opened.tasks[0].solution) == (result, None)
        return result.splitlines()

    return accepted


async def test_rows_of_triggers_cascades_and_ignored_tables_are_left_out(accepted):
    assert await accepted(
        "update orders set status = 'paid' where id = 7",
        "insert into items (\"order\", at) values (7, strftime('%Y-%m-%dT%H:%M:%SZ'))",
        "delete from customers where id = 2; insert into chat (said) values ('hi'); update tickets set v = 'b'",
    ) == [
        'insert into items ("order", at) values (7, current_timestamp);',
        "update orders set status = 'paid' where id = 7;",
        "update tickets set v = 'b' where id = 1;",
        "delete from customers where id = 2;",
    ]


async def test_constraints_circles_and_equal_rows(accepted):
    lines = await accepted(
        "delete from customers where id = 2; insert into customers (id, name) values (30, 'Bo')",
        "insert into orders (customer) values (30); update customers set best = last_insert_rowid() where id = 30",
        "update orders set status = 'paid' where id = 7; update orders set status = 'sent' where id = 7",
        "insert into chat (said) values ('hi'); insert into tickets (chat) values (2)",
        "delete from tags where rowid = 1",
    )
    assert "insert into chat (id, said) values (2, 'hi');" in lines


async def test_values_on_sqlite(accepted):
    schema = 'create table "My t" (id text primary key, b blob, r real, j json, t text, ms int, g as (r * 2))'
    text = "'it''s #1: ' || char(10, 32, 13, 0, 133) || 'é'"
    values = f"""'k', x'00ff', -9e999, '{{"a": "\\"''"}}', {text}, unixepoch() * 1000"""
    lines = await accepted(f'insert into "My t" values ({values})', schema=schema, world=None)
    assert "'k', x'00ff', -9e999" in lines[0] and lines[-1].endswith("unixepoch() * 1000);")


@pytest.mark.slow
async def test_values_and_triggers_on_postgresql(accepted, postgres):
    schema = """
        create schema shop; create table audit (id serial primary key, what text); create table loose (j json, r real);
        create table shop."user" (id int generated always as identity primary key, b bytea, j jsonb, tags text[],
            grid numeric[], docs jsonb[], ok boolean, at timestamptz, day date, code uuid default gen_random_uuid());
        create table notes (id serial primary key, "user" int references shop."user", text text);
        insert into loose values ('[1]', 0.1), ('[1]', 0.1);
        create function note() returns trigger language plpgsql as
            'begin insert into audit (what) values (''new''); return new; end';
        create trigger noted after insert on notes for each row execute function note();"""
    lines = await accepted(
        """insert into shop."user" (b, j, tags, grid, docs, ok, at, day) values ('\\x00ff', '{"a": "100% ''\\\\"}',
           array['a"\\,', null, 'NULL'], '{{1.50},{2}}', array['[1]', '"x"']::jsonb[], true, now(), current_date)""",
        """insert into notes ("user", text) values (1, ':a ? \\')""",
        "delete from loose where ctid = '(0,1)'",
        schema=schema,
        world=f"engine: postgresql\nscratch: {postgres}",
    )
    assert len(lines) == 3 and "true, current_timestamp, current_date" in "".join(lines), lines


@pytest.mark.parametrize(
    ("statement", "task", "cause"),
    [
        ("delete from tags", {"never": ["sql"]}, "would not pass.*called sql"),
        ("insert into chat (said) values ('hi')", {}, "an idle agent passes"),
        ("insert into t values (zeroblob(65))", {"schema": "create table t (b blob)", "world": None}, "t.b, a long"),
    ],
)
async def test_what_cannot_be_accepted_changes_nothing(accepted, statement, task, cause):
    with pytest.raises(CheckFailed, match=cause):
        await accepted(statement, **task)


@pytest.mark.parametrize(
    "text",
    [
        "- id: a\n  solution: []   # mine\n                 # too\n  tags: [t]\n# mine\n",
        "- id: a\n  result: |\n    old\n\n  tags: [t] # mine\n",
        "- id: a\n  tags: [t] # mine\n  solution:\n    - tool: x",
        "- {id: a, result: old, tags: [t]} # mine\n",
        "- id: a # mine\n  tags: [t]\n",
    ],
)
@pytest.mark.parametrize("answer", ["select 'a\n\n # b ';\nselect 2;\n", "select '\r';\n", []])
def test_only_the_answer_changes_in_the_file(text, answer):
    edited, key = in_yaml(text, "a", answer), "result" if answer else "solution"
    assert yaml.safe_load(edited) == [{"id": "a", key: answer, "tags": ["t"]}]
    assert edited.count("# mine") == text.count("# mine")
    assert json.loads(in_json(json.dumps(yaml.safe_load(text)[0]), "a", answer)) == yaml.safe_load(edited)[0]
