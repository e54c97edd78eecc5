"""A small shop, and runs of scripted attempts at it."""

import json

from support import call, solution, write_world

from forkyard import Plan, Reply, evaluate, explain

SCHEMA = """
create table orders (id integer primary key, customer text, status text, card text, note text);
create table cards (id text primary key, customer text);
create table parcels (id integer primary key, order_id integer references orders, label text);
insert into orders values (71, 'Ada', 'open', null, null), (72, 'Ada', 'open', null, null);
insert into cards values ('card_11', 'Ada'), ('card_22', 'Ada');
"""
TOOLS = """
@tool
def get_orders(db: Database, customer: str):
    return db.execute("select id, status from orders where customer = :c", {"c": customer})

@tool
def get_cards(db: Database, customer: str):
    return db.execute("select id as card_id from cards where customer = :c", {"c": customer})

@tool
def set_status(db: Database, id: int, status: str):
    db.execute("update orders set status = :s where id = :id", {"id": id, "s": status})

@tool
def cancel_order(db: Database, id: int, reason: str = ""):
    if not db.execute("update orders set status = 'cancelled' where id = :id returning id", {"id": id}):
        raise ToolError("No such order.")

@tool
def pay(db: Database, id: int, card_id: str):
    db.execute("update orders set card = :c, status = 'paid' where id = :id", {"id": id, "c": card_id})
    return "Paid 42.50."

@tool
def pack(db: Database, order_id: int):
    return db.execute("insert into parcels (order_id) values (:id) returning id", {"id": order_id})[0]

@tool
def label(db: Database, parcel_id: int, text: str):
    if not db.execute("update parcels set label = :t where id = :id returning id", {"id": parcel_id, "t": text}):
        raise ToolError("No such parcel.")
"""
AGENT = """
import json, pathlib
from forkyard import Reply, ToolCall

class Replaying:
    resumable = False
    scripts = json.loads(pathlib.Path(__file__).with_name("scripts.json").read_text())

    async def run(self, env, model, prefix):
        for step in self.scripts[env.briefing.task].pop(0):
            if step == "raise":
                raise KeyError("oops")
            await env.step(Reply(text=step) if isinstance(step, str) else ToolCall(**step))
"""
ORDERS, CARDS = call("get_orders", customer="Ada"), call("get_cards", customer="Ada")


def task(*calls, id="a", query="I am Ada.", **more):
    return {"id": id, "query": query, "solution": solution(*calls)} | more


def shop(folder, tasks, scripts, tools=TOOLS):
    """The plan of a run. `scripts` has each task's attempts, each a list of calls that may end with words."""
    world = write_world(folder / "world", SCHEMA, tools, tasks)
    code = (world / "tools.py").read_text()
    (world / "tools.py").write_text(code.replace("@tool\ndef sql", "def sql"))

    def spelt(script):
        steps = [step if isinstance(step, str) else step.model_dump() for step in script]
        return steps if steps and isinstance(steps[-1], str) else [*steps, Reply(text="Done.").text]

    (folder / "scripts.json").write_text(json.dumps({id: [*map(spelt, some)] for id, some in scripts.items()}))
    (folder / "agent.py").write_text(AGENT)
    k = len(next(iter(scripts.values())))
    return Plan(world=str(world), agent=f"python:{folder}/agent.py:Replaying", k=k, concurrency=1, max_steps=8)


async def explained(folder, tasks, scripts, **options):
    await evaluate(shop(folder, tasks, scripts, **options), folder / "run")
    return await explain(folder / "run")


def edits(found):
    return [(edit.kind, edit.step, edit.tool, *edit.arguments) for edit in found.edits]
