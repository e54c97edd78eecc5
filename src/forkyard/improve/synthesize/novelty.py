"""Telling that a new task is one that the world already has, in other words or the same."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from forkyard.agents.builtin import IdleAgent
from forkyard.core.episodes import Verdict
from forkyard.core.protocols import World
from forkyard.core.records import digest
from forkyard.core.tasks import Task
from forkyard.experiment.held_out import for_evaluation
from forkyard.rollout.config import RolloutConfig
from forkyard.rollout.runner import Runner
from forkyard.rollout.schedule import each

_ALIKE = 0.9  # of two queries' words, in order


class TaskFingerprint(NamedTuple):
    task: Task
    words: list[str]
    effect: str | None  # a hash of the rows that it asks for, or else of the facts

    def repeats(self, other: "TaskFingerprint") -> bool:
        """Near the words of an evaluation task is enough. Among training tasks, one changed name makes a new one."""
        if self.words == other.words or (self.effect and self.effect == other.effect):
            return True
        return for_evaluation(other.task) and SequenceMatcher(None, self.words, other.words).ratio() >= _ALIKE


async def prints(world: World, tasks: Sequence[Task]) -> list[TaskFingerprint]:
    found = {}

    async def one(task: Task) -> None:
        # An idle attempt lacks just what is asked.
        verdict = (await Runner(world).rollout(task, 0, RolloutConfig(IdleAgent()))).verdict or Verdict()
        rows = sorted(digest([row.table, row.key, row.expected]) for row in verdict.differences)
        facts = sorted(fact.casefold() for fact in task.says) if task.solution and not task.never else []  # no refusal
        found[task.id] = TaskFingerprint(
            task, re.findall(r"\w+", task.query.casefold()), digest(rows or facts) if rows or facts else None
        )

    await each(tasks, one, 8)
    return [found[task.id] for task in tasks]
