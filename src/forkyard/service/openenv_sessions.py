"""An OpenEnv session: one episode after another, each held by the service like any other."""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import HTTPException

from forkyard.core.errors import AttemptError, BadInput
from forkyard.core.messages import ToolSpec
from forkyard.experiment.trainer_attempts import TrainerAttempt, offered
from forkyard.rollout.causes import failure
from forkyard.rollout.layered import LayeredInstance, LayeredWorld
from forkyard.service.episodes import Episodes, ServedEpisode
from forkyard.service.openenv_messages import (
    AnyStep,
    CallToolStep,
    ListToolsStep,
    OpenEnvObservation,
    OpenEnvReset,
    OpenEnvState,
    ReplyStep,
    StopStep,
)

log = logging.getLogger("forkyard")
_IN_ERROR = "the episode is in error, which the agent did not cause, so it has no reward; the service's log says why"


class OpenEnvSession:
    """Requests take turns. Each gives a step's result in OpenEnv's form."""

    def __init__(self, world: LayeredWorld, episodes: Episodes, owner: str) -> None:
        self.world, self.episodes, self.owner = world, episodes, owner
        self.state = OpenEnvState()
        self.renewed = time.monotonic()
        self.lock = asyncio.Lock()
        self._playing: tuple[ServedEpisode, TrainerAttempt] | None = None
        self._tools: tuple[ToolSpec, ...] = ()
        self._in_error = False

    async def reset(self, given: OpenEnvReset) -> dict[str, Any]:
        async with self._turn():
            return await self._reset(given)

    async def step(self, step: AnyStep) -> dict[str, Any]:
        async with self._turn():
            if isinstance(step, ListToolsStep):
                if self.state.task is None:  # OpenEnv's clients may ask first, and tools belong to an episode
                    await self._reset(OpenEnvReset())
                listed = [
                    {"name": t.name, "description": t.description, "inputSchema": t.parameters} for t in self._tools
                ]
                return self._result(OpenEnvObservation(tools=listed)) | {"reward": None}
            if self._in_error:
                raise AttemptError(_IN_ERROR)
            if self.state.score and isinstance(step, StopStep):
                return self._result(OpenEnvObservation())
            if not self._playing:
                raise BadInput("no episode is in play: reset first")
            episode, attempt = self._playing
            async with self._unscored_on_error(), self.episodes.find(episode.id, self.owner).turn():
                if isinstance(step, StopStep):
                    await attempt.end("agent")
                    seen = OpenEnvObservation()
                else:
                    seen = await self._act(attempt, step)
            self.state = self.state.model_copy(update={"step_count": attempt.steps, "score": attempt.score})
            if attempt.score:
                await self._release()
            return self._result(seen)

    async def close(self) -> None:
        async with self._turn():
            await self._release()

    async def _reset(self, given: OpenEnvReset) -> dict[str, Any]:
        tasks = offered(self.world, given.split, [] if given.task is None else [given.task])
        seed = secrets.randbits(31) if given.seed is None else given.seed
        task = tasks[seed % len(tasks)]
        await self._release()
        self.state, self._in_error = OpenEnvState(), False
        async with self._unscored_on_error():
            episode = await self.episodes.add(self.world.open(task, seed), self.owner, None)
        assert isinstance(episode.instance, LayeredInstance)
        self._playing = episode, TrainerAttempt(self.world, episode.instance, self.episodes.settings.max_steps)
        self.state = OpenEnvState(episode_id=given.episode_id or secrets.token_hex(12), task=task.id)
        self._tools = episode.briefing.tools
        messages = [message.to_chat() for message in episode.briefing.messages()]
        return self._result(OpenEnvObservation(messages=messages, chat_tools=[t.to_chat() for t in self._tools]))

    async def _act(self, attempt: TrainerAttempt, step: CallToolStep | ReplyStep) -> OpenEnvObservation:
        answers = await attempt.answer(step.message(f"call_{attempt.steps}"))
        seen: dict[str, Any] = {"messages": [answer.to_chat() for answer in answers]}
        if isinstance(step, CallToolStep):
            seen |= {"tool_name": step.tool_name, "result": answers[0].content, "rejected": answers[0].rejected}
        if attempt.instance.briefing.tools != self._tools:
            self._tools = attempt.instance.briefing.tools
            seen["chat_tools"] = [tool.to_chat() for tool in self._tools]
        return OpenEnvObservation(**seen)

    def _result(self, seen: OpenEnvObservation) -> dict[str, Any]:
        """The whole reward comes with the last step, so that an episode without one has no part of it either."""
        score = self.state.score
        return {
            "observation": seen.model_dump(exclude_none=True),
            "reward": score.reward if score else None,
            "done": score is not None,
            "metadata": {"task": self.state.task, **(score.model_dump(exclude={"reward"}) if score else {})},
        }

    async def _release(self) -> None:
        playing, self._playing = self._playing, None
        if playing:
            await self.episodes.close([playing[0]])

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        async with self.lock:
            try:
                yield
            finally:
                self.renewed = time.monotonic()

    @asynccontextmanager
    async def _unscored_on_error(self) -> AsyncIterator[None]:
        """The cause may speak of the solution, and a trainer may show an error to its model."""
        try:
            yield
        except HTTPException:
            raise
        except Exception as error:
            log.warning("an OpenEnv episode is in error: %s", failure(error).message)
            self._in_error = True
            await self._release()
            raise AttemptError(_IN_ERROR) from None


class OpenEnvSessions:
    """Those that were made over HTTP, and so end with no connection. They have the limit and lease of episodes."""

    def __init__(self, episodes: Episodes) -> None:
        self.episodes = episodes
        self.open: dict[str, OpenEnvSession] = {}

    def add(self, world: LayeredWorld, owner: str) -> str:
        most = self.episodes.settings.max_episodes
        if sum(session.owner == owner for session in self.open.values()) >= most:
            raise HTTPException(429, f"this key has its {most} open sessions; close some")
        id = secrets.token_hex(12)
        self.open[id] = OpenEnvSession(world, self.episodes, owner)
        return id

    def find(self, id: object, world: LayeredWorld, owner: str) -> OpenEnvSession:
        session = self.open.get(str(id))
        if session is None or session.owner != owner or session.world is not world:
            raise HTTPException(404, "there is no such session_id; `openenv/session/create` gives one")
        return session

    async def close(self, id: str) -> None:
        session = self.open.pop(id, None)
        if session:
            await session.close()

    async def reap(self) -> None:
        for id, session in list(self.open.items()):
            if session.renewed + self.episodes.settings.lease < time.monotonic() and not session.lock.locked():
                await self.close(id)
