"""The episodes that this replica holds open."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from fastapi import HTTPException

from forkyard.core.episodes import Action, Briefing, Check, Observation, Step, Verdict
from forkyard.core.errors import AttemptError, BadInput
from forkyard.core.messages import Message
from forkyard.core.protocols import Instance
from forkyard.service.settings import ServiceSettings
from forkyard.wire.schemas import Graded, Question, Stepped


class ServedEpisode:
    """An Env, and a Judge that passes each question to the caller."""

    instance: Instance

    def __init__(self, id: str, owner: str, lease: float, steps: Sequence[Step]) -> None:
        self.id = id
        self.owner = owner
        self.lease = lease
        self.steps = list(steps)
        self.token = secrets.token_urlsafe(24)
        self.renewed = time.monotonic()
        self.lock = asyncio.Lock()
        self.closing = asyncio.Event()
        self.fault: Exception | None = None  # kept, since a caller over MCP may never hear of it
        self.grading: asyncio.Task[Verdict] | None = None
        self.questions: asyncio.Queue[tuple[Question, asyncio.Future[Check | str | None]]] = asyncio.Queue()
        self.awaited: asyncio.Future[Check | str | None] | None = None

    @property
    def briefing(self) -> Briefing:
        return self.instance.briefing

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        async with self.lock:
            if self.fault:
                raise self.fault
            try:
                yield
            finally:
                self.renewed = time.monotonic()

    async def step(self, action: Action) -> Observation:
        return (await self.take(action, None)).observation

    async def take(self, action: Action, position: int | None) -> Stepped:
        """A caller who goes away does not leave it half done."""
        return await asyncio.shield(self._take(action, position))

    async def _take(self, action: Action, position: int | None) -> Stepped:
        async with self.turn():
            if position in (None, len(self.steps)):
                seen = len(self.instance.history)
                try:
                    observation = await self.instance.step(action)
                except AttemptError as error:
                    self.fault = error
                    raise
                below = tuple(self.instance.history[seen:])
                self.steps.append(Step(turn=len(self.steps), action=action, observation=observation, below=below))
            elif position != len(self.steps) - 1 or not self.steps or action != self.steps[-1].action:
                raise HTTPException(409, f"the episode has taken {len(self.steps)} steps")
            return Stepped(observation=self.steps[-1].observation, exchanges=list(self.steps[-1].below))

    async def grade(self, steps: Sequence[Step] | None, judged: bool) -> Graded:
        async with self.turn():
            if self.grading:
                self.grading.cancel()
            self.questions = asyncio.Queue()
            graded = self.steps if steps is None else steps
            self.grading = asyncio.create_task(self.instance.grade(graded, self if judged else None))
            return await self._next(self.grading)

    async def answer(self, answer: Check | str | None) -> Graded:
        async with self.turn():
            if not self.grading or not self.awaited or self.awaited.done():
                raise HTTPException(409, "no question is waiting")
            self.awaited.set_result(answer)
            return await self._next(self.grading)

    async def _next(self, grading: asyncio.Task[Verdict]) -> Graded:
        asking = asyncio.create_task(self.questions.get())
        await asyncio.wait([asking, grading], return_when=asyncio.FIRST_COMPLETED)
        if not asking.cancel():
            question, self.awaited = asking.result()
            return Graded(question=question)
        return Graded(passed=grading.result().passed, verdict=grading.result())

    async def ask(self, question: str, text: str) -> Check:
        check = await self._relay(Question(kind="ask", question=question, text=text))
        if not isinstance(check, Check):
            raise BadInput("the answer to `ask` is a check: kind, subject and passed")
        return check

    async def complete(self, messages: Sequence[Message]) -> str | None:
        text = await self._relay(Question(kind="complete", messages=list(messages)))
        if isinstance(text, Check):
            raise BadInput("the answer to `complete` is text")
        return text

    async def _relay(self, question: Question) -> Check | str | None:
        answer: asyncio.Future[Check | str | None] = asyncio.get_running_loop().create_future()
        self.questions.put_nowait((question, answer))
        return await answer


class Episodes:
    def __init__(self, settings: ServiceSettings, suffix: str) -> None:
        self.settings, self.suffix = settings, suffix
        self.open: dict[str, ServedEpisode] = {}
        self.holders: dict[ServedEpisode, asyncio.Task[None]] = {}

    async def add(
        self,
        opening: AbstractAsyncContextManager[Instance],
        owner: str,
        lease: float | None,
        steps: Sequence[Step] = (),
    ) -> ServedEpisode:
        if sum(episode.owner == owner for episode in self.holders) >= self.settings.max_episodes:
            raise HTTPException(429, f"this key has its {self.settings.max_episodes} open episodes; close some")
        lease = min(lease or self.settings.lease, self.settings.lease)
        episode = ServedEpisode(secrets.token_hex(12) + self.suffix, owner, lease, steps)
        begun = asyncio.Event()

        async def hold() -> None:
            """A world may need the task that opened an instance to close it."""
            try:
                async with opening as episode.instance:
                    self.open[episode.id] = episode
                    episode.renewed = time.monotonic()
                    begun.set()
                    await episode.closing.wait()
                    if episode.grading:
                        episode.grading.cancel()
                        await asyncio.wait([episode.grading])
            except Exception as error:
                episode.fault = error
            finally:
                del self.holders[episode]
                begun.set()

        self.holders[episode] = asyncio.create_task(hold())
        await begun.wait()
        if episode.id not in self.open:
            raise episode.fault or HTTPException(503, "the service is stopping")
        return episode

    def find(self, id: str, owner: str) -> ServedEpisode:
        episode = self.open.get(id)
        if episode is None or episode.owner != owner:
            raise HTTPException(404, "there is no such episode: it was closed, its lease ran out or its replica ended")
        episode.renewed = time.monotonic()
        return episode

    async def close(self, episodes: Sequence[ServedEpisode]) -> None:
        for episode in episodes:
            if self.open.pop(episode.id, None) is None and not episode.closing.is_set() and episode in self.holders:
                self.holders[episode].cancel()  # it is still opening, which may take a whole build
            episode.closing.set()
        holders = [self.holders[episode] for episode in episodes if episode in self.holders]
        if holders:
            await asyncio.wait(holders)

    async def reap(self) -> None:
        now = time.monotonic()
        await self.close([one for one in self.open.values() if one.renewed + one.lease < now and not one.lock.locked()])
