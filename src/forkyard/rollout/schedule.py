"""Running many jobs, a few at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from forkyard.core.errors import OverBudget

Job = TypeVar("Job")


async def each(jobs: Iterable[Job], work: Callable[[Job], Awaitable[object]], concurrency: int) -> None:
    """Jobs are drawn only as they start, so memory does not grow with their number.

    One that raises stops the rest. After OverBudget those under way may finish, since they are paid for.
    """
    remaining, stops = iter(jobs), list[OverBudget]()

    async def worker() -> None:
        for job in remaining:
            try:
                await work(job)
            except OverBudget as stop:
                stops.append(stop)
            if stops:
                return
            await asyncio.sleep(0)  # a job that never waits would keep Ctrl-C and the others waiting

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(concurrency):
                group.create_task(worker())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    if stops:
        raise stops[0]
