"""What the runner needs to play a stored episode again, with no model."""

import re
from collections import deque
from collections.abc import Sequence
from typing import Any

from forkyard.core.episodes import Check, Episode, Exchange
from forkyard.core.errors import PermanentError
from forkyard.core.messages import Completion, Message, ToolCall, ToolSpec
from forkyard.core.protocols import Instance, Judge
from forkyard.rollout.export import agents_own
from forkyard.rollout.hangs import HangWatcher


class Diverged(PermanentError):
    """The world does not answer as it did when the episode was played."""


def replies(episode: Episode) -> list[tuple[int, Message]]:
    """The replies that the agent acted on, each with its turn."""
    own = [message for message, said in zip(episode.messages, agents_own(episode), strict=True) if said]
    return list(zip(dict.fromkeys(step.turn for step in episode.steps), own, strict=False))


async def repeat(instance: Instance, exchanges: Sequence[Exchange]) -> int | None:
    """Repeat the actions, and return the index of the first whose observation is different now.

    A key that the world makes up, such as a UUID, comes out differently, so later actions get the new one.
    """
    renamed: dict[Any, Any] = {}
    diverged = None
    for index, then in enumerate(exchanges):
        action = then.action
        if isinstance(action, ToolCall):
            action = action.model_copy(update={"arguments": _rename(action.arguments, renamed)})
        observation = await HangWatcher(instance).step(action)
        for old, new in zip(then.changes, instance.history[-1].changes, strict=False):
            if old.new_key and new.new_key and not (old.new_key.counted or old.new_key.given):
                renamed[old.new_key.value] = new.new_key.value
        text = then.observation.text
        for before, after in renamed.items():
            text = re.sub(rf"(?<!\w){re.escape(str(before))}(?!\w)", str(after).replace("\\", r"\\"), text)
        if diverged is None and not (observation.says(text) and observation.rejected == then.observation.rejected):
            diverged = index
    return diverged


def _rename(value: Any, renamed: dict[Any, Any]) -> Any:
    if isinstance(value, dict):
        return {key: _rename(item, renamed) for key, item in value.items()}
    return [_rename(item, renamed) for item in value] if isinstance(value, list) else renamed.get(value, value)


class RecordedJudge:
    """A judge that is not asked again what it has already answered."""

    def __init__(self, answers: Sequence[Check], judge: Judge | None) -> None:
        self.answers, self.judge = {check.subject: check for check in answers if check.passed is not None}, judge

    async def complete(self, messages: Sequence[Message]) -> str | None:
        return await self.judge.complete(messages) if self.judge else None

    async def ask(self, question: str, text: str) -> Check:
        if question in self.answers or self.judge is None:
            return self.answers.get(question, Check(kind="rubric", subject=question, passed=None))
        return await self.judge.ask(question, text)


class RecordedUser:
    """The simulated user's model, saying again what it said."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.texts = deque(texts)

    async def complete(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec] = (), seed: int | None = None
    ) -> Completion:
        if not self.texts:
            raise Diverged("the simulated user is asked more than when the episode was played")
        return Completion(message=Message(role="assistant", content=self.texts.popleft()))
