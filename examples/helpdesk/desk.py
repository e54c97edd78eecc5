"""A help desk's agent, with its own loop, tools and connection. It knows nothing of Forkyard."""

import json
import os
import sqlite3

from openai import OpenAI

POLICY = """You triage a help desk's tickets. Close solved tickets, and escalate urgent ones.
Questions about money go to the finance team, and trouble with signing in goes to the identity team."""

client = OpenAI()
db = sqlite3.connect(os.environ["DATABASE_URL"].removeprefix("sqlite:///"))


def update(id, column, value):
    with db:
        return (
            "ok" if db.execute(f"update tickets set {column} = ? where id = ?", (value, id)).rowcount else "no such id"
        )


def close(id):
    """Close a ticket."""
    return update(id, "status", "closed")


def escalate(id):
    """Escalate a ticket."""
    return update(id, "priority", "high")


def assign(id, team):
    """Assign a ticket to a team."""
    return update(id, "team", team)


def described(tool, **types):
    properties = {name: {"type": kind} for name, kind in types.items()}
    parameters = {"type": "object", "properties": properties, "required": list(types)}
    return {
        "type": "function",
        "function": {"name": tool.__name__, "description": tool.__doc__, "parameters": parameters},
    }


FUNCTIONS = {"close": close, "escalate": escalate, "assign": assign}
TOOLS = [
    described(close, id="integer"),
    described(escalate, id="integer"),
    described(assign, id="integer", team="string"),
]


def reply(text):
    messages = [{"role": "system", "content": POLICY}, {"role": "user", "content": text}]
    while True:
        message = client.chat.completions.create(model="any", messages=messages, tools=TOOLS).choices[0].message
        messages.append(message)
        if not message.tool_calls:
            return message.content or ""
        for call in message.tool_calls:
            try:
                result = FUNCTIONS[call.function.name](**json.loads(call.function.arguments))
            except Exception as error:  # the model may get a name or an argument wrong
                result = f"Error: {error!r}"
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
