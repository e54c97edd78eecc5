"""Bringing a stored episode back to life at any of its replies, to be forked."""

from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace

from forkyard.core.episodes import Episode
from forkyard.core.errors import PermanentError
from forkyard.core.messages import Completion, Message, ToolSpec
from forkyard.core.protocols import World
from forkyard.core.tasks import Task
from forkyard.core.text import shorten
from forkyard.runs.export import agents_own
from forkyard.runs.play import Cast, Log, Play, derive


class Diverged(PermanentError):
    """The world does not answer as it did when the episode was played."""


def replies(episode: Episode) -> list[tuple[int, Message]]:
    """The replies that the agent acted on, each with its turn."""
    own = [message for message, said in zip(episode.messages, agents_own(episode), strict=True) if said]
    return list(zip(dict.fromkeys(step.turn for step in episode.steps), own, strict=False))


class _Recorded:
    def __init__(self, texts: Sequence[str]) -> None:
        self.texts = deque(texts)

    async def complete(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec] = (), seed: int | None = None
    ) -> Completion:
        if not self.texts:
            raise Diverged("the simulated user is asked more than when the episode was played")
        return Completion(message=Message(role="assistant", content=self.texts.popleft()))


@asynccontextmanager
async def retrace(world: World, task: Task, episode: Episode, cast: Cast, count: int) -> AsyncIterator[Play]:
    """The episode after its first `count` replies. No model is called. Give its forks the real `cast`."""
    seed = derive(cast.seed, task.id, episode.attempt)
    recorded = replace(cast, models={"user": _Recorded(episode.user_said)} if "user" in cast.models else {})
    async with world.open(task, seed) as instance:
        game = Play(instance, task, recorded, seed, Log())
        await game.start()
        for turn, reply in replies(episode)[:count]:
            await game.repeat(turn, reply)
        for now, then in zip(game.log.steps, episode.steps, strict=False):
            if not now.observation.same_as(then.observation):
                was, got = (shorten(step.observation.text, 80) for step in (then, now))
                raise Diverged(f"the world does not replay: step {then.turn} gave {was!r}, and now gives {got!r}")
        yield game
