"""Rules learnt with no model from half of ALIGN's logged ALFWorld baselines, tried on rejections from the other half.

FORKYARD_ALIGN names a checkout of THUNLP-MT/ALIGN, and FORKYARD_ALFWORLD_DATA the games. It needs the `alfworld` extra.

An explanation is a repair or a finding of a malformed command. As a check on the replay, the five agents'
invalid-action rates equal those in the logs.
"""

import asyncio
import json
import os
import random
import re
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

from forkyard import ToolCall, open_world
from forkyard.core.protocols import Instance, World
from forkyard.improve.align.experiments import try_rule
from forkyard.improve.align.induction import analyse, grammar_of
from forkyard.improve.align.states import State, Trace, visit
from forkyard.layers.interface.forms import named
from forkyard.layers.interface.layer import Interface
from forkyard.rollout.schedule import each
from forkyard.scores.statistics import in_streaks

AGENTS, SAMPLE = ("vanilla", "react", "sc", "refine", "planning"), 300
STEP = re.compile(r"INFO - Agent Action: (.*?)\nINFO - Observation: (.*?)\nINFO - Reward", re.DOTALL)


async def replay(world: World, logs: Path) -> list[Trace]:
    tasks, traces, counts = {task.id: task for task in world.tasks}, list[Trace](), Counter[tuple[str, str]]()
    jobs = [
        ("/".join(json.loads(file.read_text())["task"].split("/")[-3:-1]), agent, file.with_suffix(".log"))
        for agent in AGENTS
        for file in (logs / f"baseline_{agent}").glob("task_*.json")
    ]

    async def one(job: tuple[str, str, Path]) -> None:
        id, agent, steps = *job[:2], STEP.findall(job[2].read_text())
        async with world.open(tasks[id], 0) as game:
            for command, _ in steps:
                await game.step(ToolCall(name="act", arguments={"command": command}))
            seed = AGENTS.index(agent)  # a game ignores it, and it keeps the order fixed
            traces.append(Trace(tasks[id], seed, game.briefing.query, game.history, (await game.grade([])).passed))
        counts[agent, "steps"] += len(steps)
        counts[agent, "ours"] += in_streaks(exchange.observation.rejected for exchange in game.history)
        counts[agent, "logged"] += in_streaks(text.strip() == "Nothing happens." for _, text in steps)

    await each(sorted(jobs), one, 4)
    for agent in AGENTS:
        ours, logged = (counts[agent, side] / counts[agent, "steps"] for side in ("ours", "logged"))
        print(f"invalid-action rate, {agent}: {ours:.1%} replayed, {logged:.1%} from the logs' text", flush=True)
    return sorted(traces, key=lambda trace: (trace.task.id, trace.seed))


async def main(logs: Path, games: str) -> None:
    async with open_world(f"alfworld:{games}") as world:
        traces = await replay(world, logs)
        ids = sorted({trace.task.id for trace in traces})
        half = set(random.Random(0).sample(ids, len(ids) // 2))
        learning, other = ([t for t in traces if (t.task.id in half) == side] for side in (True, False))
        states = [state for trace in learning if not trace.passed for state in trace.states()]
        rules = (await analyse(world, learning, states, budget=100)).rules
        interface = Interface(rules=tuple(rules), **await grammar_of(world, learning))
        print(interface.stated, flush=True)
        sample = random.Random(0).sample([state for trace in other for state in trace.states()], SAMPLE)
        real, tally = Interface(**await grammar_of(world, traces)), Counter[tuple[str, bool]]()

        unexplained = Counter[str]()

        async def test(state: State, instance: Instance) -> None:
            if rule := interface.rule_for(state.rejection):
                tally["a repair", await try_rule(instance, state, rule) == "holds"] += 1
            elif interface.explain(state.rejection):  # true if no game lists or accepts such a command in any episode
                tally["no such form", bool(real.explain(state.rejection))] += 1

            else:
                unexplained[named(state.rejection.form)] += 1

        await visit(world, sample, test)
    print(f"unexplained: {unexplained.most_common(6)}")
    for kind in ("a repair", "no such form"):
        print(f"{kind}: given {tally[kind, True] + tally[kind, False]}, true {tally[kind, True]}")
    true = sum(number for (_, held), number in tally.items() if held)
    print(f"explained {tally.total()} of {SAMPLE}; {true / tally.total():.1%} of those are true")


align, data = os.environ.get("FORKYARD_ALIGN"), os.environ.get("FORKYARD_ALFWORLD_DATA")
if align and data and find_spec("alfworld"):
    asyncio.run(main(Path(align, "alfworld/logs"), data))
else:
    print("skipped: it needs FORKYARD_ALIGN, FORKYARD_ALFWORLD_DATA and the `alfworld` extra")
