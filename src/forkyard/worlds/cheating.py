"""What a world offers if its tasks' tests run the agent's code."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from forkyard.core.tasks import Task


@runtime_checkable
class TriesCheats(Protocol):
    async def cheats(self, task: Task) -> Sequence[str]:
        """Known ways to pass the task without doing it, each of which was tried and worked."""
