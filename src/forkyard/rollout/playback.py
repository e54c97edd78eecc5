"""Forking an agent that has a loop of its own: it starts again, and its models say again what they said."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from forkyard.core.episodes import Episode, ModelReply, Observation, Reply, Role, Step
from forkyard.core.errors import Diverged
from forkyard.core.messages import Completion, Message, ToolSpec
from forkyard.core.protocols import Model
from forkyard.core.records import derive
from forkyard.core.text import shorten
from forkyard.core.turns import path_to
from forkyard.rollout.log import EpisodeLog
from forkyard.rollout.replay import RecordedUser

UNREPEATED = "the agent does not repeat itself"
_TIME_OR_UUID = re.compile(
    r"\d{4}-\d\d-\d\d[T ][\d:.]+|\b1\d{9}(\d{3}|\.\d+)?\b|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
)


def model_replies(episode: Episode) -> list[ModelReply]:
    """All that the agent got from its model, in order."""
    if not episode.turns:
        return list(episode.model_replies)
    sampled = [number for number, turn in enumerate(episode.turns) if turn.sampled]
    found = []
    for count, number in enumerate(sampled):
        turn, path = episode.turns[number], path_to(episode.turns, number)
        if turn.message and not turn.lost:
            tools = tuple(tool.name for tool in episode.turns[path[0]].tools)
            found.append(ModelReply(turn=count, message=turn.message, asked=len(path) - 2, tools=tools))
    return found


class Playback:
    """One fork. Its models are the real ones from the agent's first request after the recorded replies."""

    def __init__(self, episode: Episode, count: int, seed: int, log: EpisodeLog, strict: bool = True) -> None:
        """Unless it is `strict`, requests and results may differ from the recorded ones, as under new layers."""
        self._seed, self._log, self._strict = seed, log, strict
        self._then = [_gist(step) for step in episode.steps]
        running = (_gist(step.model_copy(update={"observation": Observation()})) for step in episode.steps)
        self._known = {*self._then, *running}
        self._unplayed = model_replies(episode)[:count]
        self._user = RecordedUser(episode.user_said)
        self._live = False

    def models(self, real: Mapping[Role, Model]) -> dict[Role, Model]:
        return {role: one if role == "judge" else _PlayedBack(self, one, role == "agent") for role, one in real.items()}

    def require_all_played(self) -> None:
        if self._unplayed:
            raise Diverged(f"{UNREPEATED}: it stopped before step {self._unplayed[0].turn}, at which it had gone on")

    async def recorded(
        self, is_agent: bool, messages: Sequence[Message], tools: Sequence[ToolSpec]
    ) -> Completion | None:
        if self._live:
            return None
        if not is_agent:
            return await self._user.complete(messages) if self._user.said else None
        if self._strict:
            self._require_same_steps()
        if not self._unplayed:
            self._live = True
            return None
        shape = len(messages), sorted(tool.name for tool in tools)
        # Requests that an agent makes side by side may arrive in either order.
        reply = next((one for one in self._unplayed if (one.asked, sorted(one.tools)) == shape), None)
        if not (reply or self._strict):
            reply = next((one for one in self._unplayed if bool(one.tools) == bool(tools)), None)
        if reply:
            self._unplayed.remove(reply)
            return Completion(message=reply.message)
        if not tools and self._unplayed[0].tools:  # a request for a title, say, that came later in the recording
            return None
        was = self._unplayed[0]
        raise Diverged(
            f"{UNREPEATED}: at step {was.turn} it sent {was.asked} messages and {len(was.tools)} tools, "
            f"and now sends {len(messages)} and {len(tools)}"
        )

    def _require_same_steps(self) -> None:
        """Calls of one reply may run in any order, and one that runs a sub-agent may have no result yet."""
        then = self._then
        for number, step in enumerate(self._log.steps):
            if _gist(step) not in self._known:
                was = shorten(then[number], 160) if number < len(then) else "nothing"
                raise Diverged(f"{UNREPEATED}: step {step.turn} was {was}, and is now {shorten(_gist(step), 160)}")

    def reseeded(self, seed: int | None) -> int:
        return derive(self._seed, seed)


def _gist(step: Step) -> str:
    action = step.action
    done = repr(action.text) if isinstance(action, Reply) else f"{action.name} {action.arguments}"
    return without_chance(f"{done} -> {step.observation.text!r}")


def without_chance(text: str) -> str:
    """Without what a real clock or chance put in it."""
    return _TIME_OR_UUID.sub("#", text)


@dataclass
class _PlayedBack:
    playback: Playback
    wrapped: Model
    is_agent: bool

    async def complete(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec] = (), seed: int | None = None
    ) -> Completion:
        recorded = await self.playback.recorded(self.is_agent, messages, tools)
        return recorded or await self.wrapped.complete(messages, tools, self.playback.reseeded(seed))
