"""Attempts that run on an event loop's thread, and have their samples drawn in batches on the trainer's."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from queue import SimpleQueue
from typing import TypeVar

from anyio.from_thread import BlockingPortal

from forkyard.models.codec import Sample
from forkyard.models.token_model import Request

Result = TypeVar("Result")
Sampler = Callable[[Request], Awaitable[Sample]]


def in_lockstep(
    portal: BlockingPortal,
    attempts: Sequence[Callable[[Sampler], Awaitable[Result]]],
    generate: Callable[[list[Request]], list[Sample]],
) -> list[Result]:
    """A batch has one request of each attempt that has not ended, in their order. None outlives this call."""
    waiting: SimpleQueue[tuple[int, Request, Future[Sample]] | None] = SimpleQueue()  # None: one has ended
    running: list[asyncio.Task[Result]] = []

    async def run(number: int) -> Result:
        async def sample(request: Request) -> Sample:
            answer: Future[Sample] = Future()
            waiting.put((number, request, answer))
            return await asyncio.wrap_future(answer)

        try:
            return await attempts[number](sample)
        finally:
            waiting.put(None)

    async def start() -> None:
        running.extend(asyncio.create_task(run(number)) for number in range(len(attempts)))

    async def stop() -> None:
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)

    try:
        portal.call(start)
        playing = len(attempts)
        while batch := sorted(filter(None, [waiting.get() for _ in range(playing)])):
            for (_, _, answer), drawn in zip(batch, generate([request for _, request, _ in batch]), strict=True):
                answer.set_result(drawn)
            playing = len(batch)
    finally:
        portal.call(stop)
    return [task.result() for task in running]
