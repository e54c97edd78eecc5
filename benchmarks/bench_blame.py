"""Whether `blame` finds a planted mistake, and its rollouts against the episode's length. The policy is scripted.

It fills a shelf. At any step it may drop an item on the floor, which fails the task unless it sweeps up, as it mostly
does. Rarely it breaks the shelf, which it mends one time in twenty. Each recorded episode has one such break planted
at a random step, and is not mended. In a second run the planted mistake is a wrong look-up, which changes nothing but
leads to a break 1 to 8 replies later.

Then the search alone is run on known chances, for weak agents, false namings and the interval's coverage.

That is 1,000 searches on each, over 16 steps. Planted episodes are also searched from no step and from a wrong one, in
place of the step that `explain` names.
"""

import asyncio
import json
import os
import random
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

from forkyard import Env, Message, Model, Plan, Reply, ToolCall, blame, evaluate
from forkyard.analysis.collapse import CollapseSearch, Count
from forkyard.core.episodes import Episode
from forkyard.scores.statistics import drop_interval

LENGTHS, EACH = (8, 16, 32, 64), 25
SCHEMA = "create table room (id integer primary key, items, floor, broken); insert into room values (1, 0, 0, 0);"
TOOLS = """
from forkyard import Database, tool

CHANGES = {"put": "items = items + 1", "drop": "floor = 1", "sweep": "floor = 0", "break": "broken = 1"}

@tool
def act(db: Database, move: str):
    db.execute(f"update room set {CHANGES.get(move, 'broken = 0')}")

@tool
def look_up(db: Database, move: str):
    return "That shelf is to be broken up."
"""


def planted(task: str) -> int:
    return random.Random(task).randrange(int(task.partition("-")[0]))


class Policy:
    resumable, mistake = True, "break"
    dice = random.Random(0)

    async def run(self, env: Env, model: Model, prefix: Sequence[Message]) -> None:
        moves = [call.arguments["move"] for message in prefix for call in message.tool_calls]
        while move := self.choose(env.briefing.task, moves):
            moves.append(move)
            await env.step(ToolCall(name="look_up" if move == "misread" else "act", arguments={"move": move}))
        await env.step(Reply(text="Done."))

    def choose(self, task: str, moves: list[str]) -> str | None:
        length, luck, planting = int(task.partition("-")[0]), self.dice.random(), "PLANTING" in os.environ
        if planting and len(moves) == planted(task):
            return self.mistake
        if not planting and moves[-1:] == ["break"] and luck < 0.05:
            return "mend"
        if not planting and luck > 1 - 0.25 / length:
            return self.mistake
        if moves.count("drop") > moves.count("sweep") and luck < 0.8:
            return "sweep"
        if moves.count("put") == length:
            return None
        return "drop" if luck < 0.1 else "put"


class Misreader(Policy):
    mistake = "misread"

    def choose(self, task: str, moves: list[str]) -> str | None:
        move = super().choose(task, moves)
        if moves.count("misread") > moves.count("break"):
            since, delay = moves[::-1].index("misread") + 1, 1 + int(task.partition("-")[2]) % 8
            return "break" if move is None or since >= delay else move
        return move


async def no_hint(explainer: object, task: object, episode: Episode) -> list[int]:
    return []


async def wrong_hint(explainer: object, task: object, episode: Episode) -> list[int]:
    return [
        random.Random(f"not {episode.task}").choice([s.turn for s in episode.steps if s.turn != planted(episode.task)])
    ]


async def measure(title: str, run: Path) -> None:
    episodes = (await blame(shutil.copytree(run, run.with_name(title)))).episodes
    spent = {one.task: sum(value.passed + value.failed for value in one.values) for one in episodes}
    found, unclear = sum(one.step == planted(one.task) for one in episodes), sum(one.step is None for one in episodes)
    means = [round(fmean(n for task, n in spent.items() if task.startswith(f"{length}-"))) for length in LENGTHS]
    print(f"{title}: found {found} of {len(episodes)}, unclear {unclear}", end="; ")
    print(f"rollouts {fmean(spent.values()):.1f}, at most {max(spent.values())}, {means} for {LENGTHS} items")


async def main(folder: Path) -> None:
    put = {"tool": "act", "arguments": {"move": "put"}}
    tasks = [{"id": f"{n}-{i}", "query": "Fill it.", "solution": [put] * n} for n in LENGTHS for i in range(EACH)]
    for name, text in {"schema.sql": SCHEMA, "tools.py": TOOLS, "tasks.yaml": json.dumps(tasks)}.items():
        (folder / name).write_text(text)
    for agent in ("Policy", "Misreader"):
        with patch.dict(os.environ, PLANTING="1"):
            await evaluate(Plan(world=str(folder), agent=f"python:{__file__}:{agent}", max_steps=200), folder / agent)
    await measure("a wrong write", folder / "Policy")
    await measure("a wrong look-up", folder / "Misreader")
    for title, suspects in {"no hint": no_hint, "a wrong hint": wrong_hint}.items():
        with patch("forkyard.analysis.blame._suspects", suspects):
            await measure(title, folder / "Policy")


def simulate(title: str, values: list[float], step: int | None, times: int = 1000) -> None:
    """The hint is the step or, where there is none, any."""
    dice, named, covered, spent = random.Random(0), [], 0, []
    for _ in range(times):
        search, counts = CollapseSearch(len(values), [step or dice.randrange(len(values))]), dict[int, Count]()
        while wanted := search.wanted(counts):
            point, total = wanted
            passed, failed = counts.get(point, Count())
            passed += sum(dice.random() < values[point] for _ in range(total - passed - failed))
            counts[point] = Count(passed, total - passed)
        spent.append(sum(count.total for count in counts.values()))
        if (last := search.last_alive(counts)) is not None and search.confirmed(counts, last):
            low, high = drop_interval(counts[last], counts.get(last + 1, Count()))
            covered += low <= values[last] - [*values, 0][last + 1] <= high
            named.append(last)
    print(f"{title}: right step {named.count(step)}, another {len(named) - named.count(step)} of {times}", end="; ")
    print(f"{covered} of {len(named)} intervals hold the drop; rollouts {fmean(spent):.0f}, at most {max(spent)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch)))
    for chance in (0.9, 0.5, 0.25):
        simulate(f"from {chance:.0%} to 0", [chance] * 8 + [0] * 8, 7)
    simulate("an even decline from 80%", [0.8 * (1 - n / 16) for n in range(16)], None)
    simulate("3% throughout", [0.03] * 16, None)
    simulate("0 throughout", [0] * 16, None)
