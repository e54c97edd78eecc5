import json

import pytest
from support import rows

from forkyard import BadInput

SCHEMA = "create table items (id text primary key, item_name text, price real, stock integer, sold date, ok boolean)"
CLEAN = "id,item_name,price,stock,sold,ok\n007,Café €,1234.5,3,2026-01-15,1\n008,,0.25,,,0\n"
ROWS = [("007", "Café €", 1234.5, 3, "2026-01-15", 1), ("008", None, 0.25, None, None, 0)]
RECORDS = [dict(zip(["ID", "item_name", "price", "stock", "sold", "ok"], row, strict=True)) for row in ROWS]
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": SEMICOLONS,
    "grouped decimal commas": SEMICOLONS.replace("1234,5", "1.234,50 €"),
    "grouped": CLEAN.replace("1234.5", '"$1,234.50"'),
    "sep line": "sep=;\n" + SEMICOLONS,
    "blank rows": "\n" + CLEAN.replace("\n", "\n,,,,,\n\n"),
    "titles": 'Stock, by "item"\nprice\n\n' + CLEAN,
    "header case": CLEAN.replace("id,item_name,price", "ID,Item Name, Price "),
    "spaces": CLEAN.replace(",", ", "),
    "empty last column": CLEAN.replace("\n", ",\n"),
    "day first": CLEAN.replace("2026-01-15", "15/01/2026"),
    "month name": CLEAN.replace("2026-01-15", "15 Jan 2026"),
    "fenced": f"```csv\n{CLEAN}```\n",
    "ctrl-z": CLEAN + "\x1a",
    "booleans": CLEAN.replace(",1\n", ",TRUE\n").replace(",0\n", ",no\n"),
}


async def load(make_world, name, text, schema=SCHEMA, **files):
    world = await make_world(schema, data={name: text}, **files)
    async with world.open(world.tasks[0], 0) as instance:
        return await rows(instance, "select * from items")


@pytest.mark.parametrize("form", SAVED)
async def test_a_csv_reads_like_the_clean_one(make_world, form):
    assert await load(make_world, "items.csv", SAVED[form]) == ROWS


async def test_json_and_json_lines_read_the_same(make_world):
    assert await load(make_world, "Items.JSON", json.dumps(RECORDS).encode("utf-8-sig")) == ROWS
    assert await load(make_world, "items.jsonl", "\r\n\r\n".join(map(json.dumps, RECORDS))) == ROWS


@pytest.mark.parametrize(
    ("encoding", "word"),
    [
        ("windows-1251", "Чайник"),
        ("cp1252", "Café €"),
        ("Shift_JIS", "やかん"),
        ("utf-16", "kettle"),
        ("utf-16-le", "kettle"),
        ("UTF-16BE", "Чайник"),
    ],
)
async def test_data_in_another_encoding_is_refused_until_it_is_named(make_world, encoding, word):
    raw, schema = f"a\r\n{word}\r\n".encode(encoding), "create table items (a text)"
    with pytest.raises(BadInput, match=r"items\.csv.*not UTF-8 text.*world\.yaml.*`encoding: "):
        await load(make_world, "items.csv", raw, schema)
    assert await load(make_world, "items.csv", raw, schema, world=f"encoding: {encoding}") == [(word,)]


async def test_the_named_encoding_governs_json_too(make_world):
    assert await load(make_world, "items.json", json.dumps(RECORDS).encode("utf-16"), world="encoding: utf-16") == ROWS


@pytest.mark.parametrize(
    ("encoding", "message"),
    [
        ("windows", "world.yaml: encoding: no encoding is called 'windows'"),
        ("base64", "no encoding is called 'base64'"),
        ("utf-16", r"items\.csv.*`encoding: "),
        ("ascii", r"items\.csv, line 2: not ascii text"),
    ],
)
async def test_a_wrong_encoding_is_refused(make_world, encoding, message):
    with pytest.raises(BadInput, match=message):
        await load(make_world, "items.csv", CLEAN, world=f"encoding: {encoding}")


async def test_other_numbers_in_the_file_settle_a_doubtful_one(make_world):
    assert [row[2] for row in await load(make_world, "items.csv", "id;price\na;1.234\nb;2,5\n")] == [1234, 2.5]
    assert [row[2] for row in await load(make_world, "items.csv", "id,price\na,1.234\n")] == [1.234]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("items.csv", "id;price\na;1.234\n", "line 2, column price: '1.234' is ambiguous"),
        ("items.csv", 'id,price\na,"1,234"\n', "ambiguous"),
        ("items.csv", "id,sold\na,01/02/2026\n", "line 2, column sold: .* write it like"),
        ("items.csv", "id,sold\na,1/2/2026 9:30\n", "ambiguous: 2026-01-02 09:30:00 or 2026-02-01 09:30:00"),
        ("items.json", '[\n{"id": "a"},\n]', "line 3: not valid JSON: .*comma"),
        ("items.json", '[\n{"id": "a", "price": NaN}]', r"items\.json: NaN is not a number"),
        ("items.jsonl", '// stock\n{"id": "a"}', "line 1: not valid JSON: .*'// stock'"),
        ("items.csv", "id,sold\na,46037\n", "'46037' is not a date"),
        ("items.csv", "id,price\na,1\nTotal,1\n", "line 3: .* row of totals"),
        ("items.csv", "id,stock\na,many\n", "'many' is not a number"),
        ("items.csv", "id,prize\na,1\n", r"line 1: items has no column 'prize' \(did you mean 'price'"),
        ("items.csv", "id,ID\na,b\n", "twice"),
        ("items.csv", "id,price\na,1,5\n", "line 2: a cell has no column"),
        ("items.csv", 'id,price\n"a,1\nb,2\n', "line 2: a quote"),
        ("items.csv", "id\na\n\na\n", "line 4: UNIQUE"),
        ("items.csv", "a,b\n", "no header row"),
        ("items.csv", "id\né\n".encode() + b"\xe9\n", "line 3: not UTF-8 text"),
        ("item.csv", "id\n", "there is no table 'item'"),
        ("items.xlsx", b"PK", "save it as .csv"),
        ("items.jsonl", '{"id": "a"}\n{"id": }', "line 2: not valid JSON"),
        ("items.jsonl", '{"id": "a", "id": "b"}', "duplicate key 'id'"),
        ("items.json", "[" * 100_000, "nested more than 64"),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_a_doubtful_file_is_refused_with_the_cause(make_world, name, text, message):
    with pytest.raises(BadInput, match=message):
        await load(make_world, name, text)


async def test_files_load_in_any_order_but_references_must_hold(make_world):
    schema = "create table a (z integer references z); create table z (id integer primary key)"
    await make_world(schema, data={"a.csv": "z\n1\n", "z.csv": "id\n1\n"})
    with pytest.raises(BadInput, match=r"a\.z = '?2'? refers to no row of z"):
        await make_world(schema, data={"a.csv": "z\n2\n", "z.csv": "id\n1\n"})


@pytest.mark.parametrize(
    ("declared", "cell", "value"),
    [
        *((name, "open", "open") for name in ("status_enum", "decision", "complaint_kind", "candidate_stage", "point")),
        *((name, "$5", 5) for name in ("unsigned big int", "int8", "tinyint(1)", "double precision", "decimal(9, 2)")),
        *((name, "15 Jan 2026", "2026-01-15") for name in ("datetime", "timestamp with time zone", "timestamptz")),
        *(("timestamp", cell, "2026-01-15 21:30:00") for cell in ("15.01.2026 21:30", "1/15/2026 9:30:00 PM")),
    ],
)
async def test_a_type_is_known_by_whole_words(make_world, declared, cell, value):
    """PostgreSQL gives an enum's own name as its type."""
    assert await load(make_world, "items.csv", f"a\n{cell}\n", f"create table items (a {declared})") == [(value,)]
