"""What chance fills is left open, and what the agent chooses is graded, even in the same cell."""

import pytest
import pytest_asyncio
from support import call, grade, solution, write_world

from forkyard import AttemptError, open_world
from forkyard.worlds.database.tasks import DatabaseTask

pytestmark = pytest.mark.asyncio(loop_scope="module")
SCHEMA = """
create table t (id integer primary key, who text, v);
create table parents (id text primary key, who text);
create table children (parent text references parents, who text);
create table seats (code text, who text, primary key (code, who))"""
TOOLS = """
import hashlib, json, os, random, secrets, uuid
from datetime import date, timedelta

def add(db, who, value):
    db.execute("insert into t (who, v) values (?, ?)", [who, value])

def replace(db, who, value):
    db.execute("delete from t where who = ?", [who])
    add(db, who, value)

@tool
def code(db, who: str):
    if who != "nobody":
        add(db, who, f"REF-{uuid.uuid4()}")

@tool
def codes(db, everyone: list[str]):
    for who in everyone:
        add(db, who, f"REF-{uuid.uuid4()}")

@tool
def mail(db, who: str, amount: int):
    add(db, who, json.dumps({"id": secrets.token_urlsafe(), "amount": amount}))

@tool
def fee(db, who: str, amount: int):
    add(db, who, amount * random.uniform(1, 2))

@tool
def password(db, who: str, text: str):
    replace(db, who, hashlib.sha256(os.urandom(8) + text.encode()).hexdigest())

@tool
def link(db, who: str, amount: int):
    replace(db, who, f"/pay?amount={amount}&token={secrets.token_hex()}")

@tool
def pick(db, who: str):
    replace(db, who, random.choice("xy"))

@tool
def lend(db, who: str, days: int):
    add(db, who, date.today() + timedelta(days))

@tool
def family(db, parent: str, child: str):
    db.execute("insert into parents values (?, ?)", [key := uuid.uuid4().hex, parent])
    db.execute("insert into children values (?, ?)", [key, child])

@tool
def seat(db, everyone: list[str]):
    for who in everyone:
        db.execute("insert into seats values (hex(randomblob(4)), ?)", [who])

@tool
def outside(db, who: str):
    with open("calls", "a") as file:
        for _ in range(file.tell() + 1):
            add(db, who, 0)
        file.write("x")
"""


def calls(name, *arguments):
    keys = {
        "code": ["who"],
        "pick": ["who"],
        "codes": ["everyone"],
        "seat": ["everyone"],
        "family": ["parent", "child"],
    }
    keys |= {"password": ["who", "text"], "lend": ["who", "days"]}
    return [call(name, **dict(zip(keys.get(name, ["who", "amount"]), one, strict=True))) for one in arguments]


A, B = ("a", 1), ("b", 2)
CASES = {
    "another order": (calls("code", "a", "b"), calls("code", "b", "a"), True),
    "after a call that did nothing": (calls("code", "a"), calls("code", ["nobody"], "a"), True),
    "another order within a call": (calls("codes", [["a", "b"]]), calls("codes", [["b", "a"]]), True),
    "another tool": (calls("codes", [["a", "b"]]), calls("code", "b", "a"), True),
    "the wrong person": (calls("code", "a", "b"), calls("code", "c", "a"), False),
    "JSON in another order": (calls("mail", A, B), calls("mail", B, A), True),
    "a wrong amount beside a random id": (calls("mail", A, B), calls("mail", ("b", 3), A), False),
    "random factors in another order": (calls("fee", A, B), calls("fee", B, A), True),
    "a wrong amount under a random factor": (calls("fee", A), calls("fee", ("a", 2)), False),
    "salted hashes in another order": (calls("password", "ax", "by"), calls("password", "by", "ax"), True),
    "a wrong password under a salt": (calls("password", "ax", "by"), calls("password", "by", "az"), False),
    "a wrong password, set twice": (calls("password", "ax"), calls("password", "ay", "ay"), False),
    "the right password, and then a wrong one": (calls("password", "ax"), calls("password", "ax", "ay"), False),
    "a wrong password, and then the right one": (calls("password", "ax"), calls("password", "ay", "ax"), True),
    "a wrong amount in a link, twice": (calls("link", A), calls("link", ("a", 9), ("a", 9)), False),
    "a choice of two, made again": (calls("pick", "a"), calls("pick", "a", "a"), True),
    "a wrong number of days in a stamp": (calls("lend", ("a", 14)), calls("lend", ("a", 15)), False),
    "random keys in another order": (calls("family", "ax", "by"), calls("family", "by", "ax"), True),
    "children under the wrong parents": (calls("family", "ax", "by"), calls("family", "bx", "ay"), False),
    "a random part of a key": (calls("seat", [["a", "b"]]), calls("seat", [["b", "a"]]), True),
}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def world(tmp_path_factory):
    folder = write_world(tmp_path_factory.mktemp("world"), SCHEMA, TOOLS, world="stamps: [t.v]")
    async with open_world(folder) as opened:
        yield opened


@pytest.mark.parametrize("case", CASES)
async def test_the_verdict(world, case):
    right, made, passes = CASES[case]
    verdict = await grade(world, *made, task=DatabaseTask(id="a", query="q", solution=solution(*right)))
    assert verdict.passed == passes, verdict.reason


async def test_a_solution_that_differs_from_itself_is_not_held_against_the_agent(world):
    task = DatabaseTask(id="a", query="q", solution=solution(call("outside", who="a")))
    with pytest.raises(AttemptError, match="the solution is not repeatable"):
        await grade(world, "select 1", call("outside", who="a"), task=task)
    assert not (await grade(world, task=task)).passed
