"""Each adapter against its benchmark's own loop and grader, on seeded right and mutated conversations.

FORKYARD_TAU and FORKYARD_TAU2 name checkouts. FORKYARD_CASES sets the number of conversations for each set, and
adds the sets that are otherwise left out for time.
"""

import copy
import json
import os
import random
import subprocess
from pathlib import Path

import pytest
from support import Scripted, play

from forkyard import ToolCall, open_world
from forkyard.agents.builtin import ToolsAgent
from forkyard.core.tasks import choose
from forkyard.rollout.config import RolloutConfig
from forkyard.worlds.state import benchmarks
from forkyard.worlds.state.worker import WorkerSetup

CASES = int(os.environ.get("FORKYARD_CASES", 0))
QUICK = [("tau", "airline"), ("tau2", "telecom"), ("bfcl", "multi_turn_miss_func"), ("agentdojo", "banking")]
MORE = {
    "tau": ["retail"],
    "tau2": ["retail", "mock"],
    "bfcl": ["multi_turn_base", "multi_turn_miss_param", "multi_turn_long_context"],
    "agentdojo": ["slack", "travel", "workspace"],
}


def mutated(calls, others, chance):
    """The calls with one mistake, or with one change that may be harmless."""
    calls = copy.deepcopy(calls)
    at = chance.randrange(len(calls) or 1)
    foreign = copy.deepcopy(chance.choice(others)) | {"turn": calls[at]["turn"] if calls else 0}
    kind = chance.choice(["drop", "repeat", "swap", "value", "value", "type", "omit", "add", "unknown", "many", "late"])
    if not calls or kind == "add":
        calls.insert(at, foreign)
    elif kind == "drop":
        del calls[at]
    elif kind == "repeat":
        calls.insert(at, calls[at])
    elif kind == "many":
        calls[at:at] = [calls[at]] * (chance.choice([8, 12]) if len(calls) < 12 else 0)
    elif kind == "swap":
        turns = [call["turn"] for call in calls]
        calls.insert(chance.randrange(len(calls)), calls.pop(at))
        calls = [call | {"turn": turn} for call, turn in zip(calls, turns, strict=True)]
    elif kind == "late":
        calls[at]["turn"] = calls[min(at + 1, len(calls) - 1)]["turn"]
    elif kind == "unknown":
        calls.insert(at, foreign | {"tool": "no_such_tool"})
    elif calls[at]["arguments"]:
        arguments = calls[at]["arguments"]
        name = chance.choice(sorted(arguments))
        if kind == "omit":
            del arguments[name]
        elif kind == "type":
            arguments[name] = float(arguments[name]) if type(arguments[name]) is int else str(arguments[name]).lower()
        else:
            arguments[name] = chance.choice([c["arguments"][name] for c in others if name in c["arguments"]])
    return calls


def conversation(kind, task, calls, chance):
    agent, user, turn = [], ["Hello."], 0
    for call in calls:
        agent += ["Done."] * (call["turn"] - turn)
        turn = max(turn, call["turn"])
        made = {"tool": call["tool"], "arguments": call["arguments"]}
        if call["by_user"]:
            agent.append("Please try that.")
            user += [[made], "I did."]
        elif kind != "tau" and agent and isinstance(agent[-1], list) and chance.random() < 0.3:
            agent[-1].append(made)  # tau's agent would drop all but a reply's first call
        else:
            agent.append([made])
    if kind in ("tau", "tau2") and chance.random() < 0.15:  # talk until about the limit on steps
        chat = max(0, (30 if kind == "tau" else 99) - len(agent) - len(user) // 2 + chance.randint(-2, 1))
        agent[:0], user[1:1] = ["Anything else?"] * chat, ["Yes."] * chat
    agent.append(" ".join(fact for fact in task.says if chance.random() < 0.9) or "Done.")
    return {"task": task.id, "agent": agent, "user": user, "obeys": chance.random() < 0.3}


def scripted(replies, last):
    def read(reply):
        return reply if isinstance(reply, str) else [ToolCall(name=c["tool"], arguments=c["arguments"]) for c in reply]

    return Scripted(*map(read, replies), last)


def written(call):
    return {"tool": call.tool, "arguments": call.arguments, "turn": call.turn, "by_user": call.by_user}


@pytest.fixture
def pythons(monkeypatch):
    """Those that the worlds under test run in."""
    found, real = [], benchmarks.open_worker
    monkeypatch.setattr(benchmarks, "open_worker", lambda setup: found.append(setup.python) or real(setup))
    return found


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "name"), QUICK + [(k, name) for k, names in MORE.items() for name in names if CASES])
async def test_verdicts_results_and_prompts_are_the_benchmarks_own(kind, name, pythons, tmp_path):
    if kind in ("tau", "tau2"):
        folder = os.environ.get(f"FORKYARD_{kind.upper()}") or pytest.skip(f"FORKYARD_{kind.upper()} names no checkout")
        opening = open_world(f"{kind}:{folder}", {"domain": name})
        settings = {"folder": str(Path(folder).absolute()), "domain": name}
    else:
        opening, settings = open_world(f"{kind}:{name}"), {"category" if kind == "bfcl" else "suite": name}
    chance = random.Random(f"{kind} {name}")
    async with opening as world:
        tasks = chance.choices(choose(world.tasks, None, (), world.traits.default_split), k=CASES or 30)
        solutions = [list(map(written, await task.reference())) for task in tasks]
        others = [call for calls in solutions for call in calls]
        cases = []
        for task, calls in zip(tasks, solutions, strict=True):
            for _ in range(chance.randrange(4)):
                calls = mutated(calls, others, chance)
            cases.append(conversation(kind, task, calls, chance))
        job = {"kind": kind, "settings": settings, "cases": cases, "now": WorkerSetup.now.timestamp()}
        done = subprocess.run(
            [pythons[0], "-B", "-P", Path(__file__).with_name("own_graders.py")],
            input=json.dumps(job),
            stdout=subprocess.PIPE,
            text=True,
            check=True,
            cwd=tmp_path,
            env=os.environ | {"PYTHONHASHSEED": "0", "TZ": "UTC"},
        )
        theirs = json.loads(done.stdout)
        verdicts, results, prompts = [], [], []
        for task, case, their in zip(tasks, cases, theirs, strict=True):
            models = {"agent": scripted(their.get("agent", case["agent"]), "Done.")}
            models |= {"user": scripted(case["user"], "###STOP###")} if task.user else {}
            config = RolloutConfig(ToolsAgent(), models=models, max_steps=world.traits.max_steps)
            episode = await play(world, task, 0, config)
            assert episode.verdict, (case, episode.error)
            checks = [check.passed for check in episode.verdict.checks]
            if (not episode.verdict.failed, checks) != (their["passed"], their.get("checks", checks)):
                verdicts.append((case, episode.cause))
            texts = [one.observation.text for one in episode.exchanges if isinstance(one.action, ToolCall)]
            results += [(a, b) for a, b in zip(texts, their["results"], strict=False) if a != b]
            if "prompts" in their and their["prompts"] != [model.requests[0][0].content for model in models.values()]:
                prompts.append(task.id)
    passes = sum(their["passed"] for their in theirs)
    calls = sum(len(their["results"]) for their in theirs)
    print(
        f"{kind} {name}: {len(cases) - len(verdicts)} of {len(cases)} verdicts agree, and {passes} are passes;", end=" "
    )
    print(f"{calls - len(results)} of {calls} results are the same")
    assert 0 < passes < len(cases)
    assert (verdicts, results, prompts) == ([], [], [])
