"""Telling that a new task is one that the world already has, in other words or the same."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from forkyard.agents.builtin import SolutionAgent
from forkyard.core.protocols import World
from forkyard.core.records import digest
from forkyard.core.tasks import Task
from forkyard.measure.held_out import for_evaluation
from forkyard.runs.play import Cast, play
from forkyard.runs.schedule import each

_ALIKE = 0.9  # of two queries' words, in order


class Print(NamedTuple):
    task: Task
    words: list[str]
    effect: str | None  # a hash of the rows that its solution changes and of what it says

    def repeats(self, other: "Print") -> bool:
        """Near the words of an evaluation task is enough. Among training tasks, one changed name makes a new one."""
        if self.words == other.words or (self.effect and self.effect == other.effect):
            return True
        return for_evaluation(other.task) and SequenceMatcher(None, self.words, other.words).ratio() >= _ALIKE


async def prints(world: World, tasks: Sequence[Task]) -> list[Print]:
    found = {}

    async def one(task: Task) -> None:
        episode = await play(world, task, 0, Cast(SolutionAgent([task]), max_steps=1000))
        rows = [
            change.model_dump(include={"table", "before", "after"}) for e in episode.exchanges for change in e.changes
        ]
        effect = [sorted(map(digest, rows)), [] if rows else sorted(fact.casefold() for fact in task.says)]
        found[task.id] = Print(task, re.findall(r"\w+", task.query.casefold()), digest(effect) if any(effect) else None)

    await each(tasks, one, 8)
    return [found[task.id] for task in tasks]
