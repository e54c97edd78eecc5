"""What the runner needs to play a stored episode again, with no model."""

from collections import deque
from collections.abc import Sequence

from forkyard.core.episodes import Check, Episode
from forkyard.core.errors import NothingRecorded
from forkyard.core.messages import Completion, Message, ToolSpec
from forkyard.core.protocols import Judge
from forkyard.rollout.export import agents_own


def replies(episode: Episode) -> list[tuple[int, Message]]:
    """The replies that the agent acted on, each with its turn."""
    own = [message for message, said in zip(episode.messages, agents_own(episode), strict=True) if said]
    return list(zip(dict.fromkeys(step.turn for step in episode.steps), own, strict=False))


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

    def __init__(self, said: Sequence[str | Message]) -> None:
        self.said = deque(said)

    async def complete(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec] = (), seed: int | None = None
    ) -> Completion:
        if not self.said:
            raise NothingRecorded("the user is asked for more than was recorded")
        reply = self.said.popleft()
        return Completion(message=Message(role="assistant", content=reply) if isinstance(reply, str) else reply)
