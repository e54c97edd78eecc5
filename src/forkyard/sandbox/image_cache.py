"""Getting each image once, however many sandboxes wait for it."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

Image = TypeVar("Image")


class ImageCache(Generic[Image]):
    def __init__(self, fetch: Callable[[str], Coroutine[Any, Any, Image]]) -> None:
        self.fetch = fetch
        self.tasks: dict[str, asyncio.Task[Image]] = {}

    async def get(self, name: str) -> Image:
        """A caller who is cancelled does not stop the fetch. After a failure, the next caller fetches again."""
        if name not in self.tasks:
            self.tasks[name] = asyncio.create_task(self.fetch(name))
        try:
            return await asyncio.shield(self.tasks[name])
        except Exception:
            self.tasks.pop(name, None)
            raise
