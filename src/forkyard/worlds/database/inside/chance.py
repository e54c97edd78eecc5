"""Making `random`, `uuid`, `secrets` and `os.urandom` follow from the seed of the call that is running."""

from __future__ import annotations

import os
import random
import sys
import uuid
from functools import lru_cache
from typing import Any

_latest = "0 start"  # a count, which tells two calls with one seed apart, and the seed


def current() -> str:
    """The running call's number and seed. In a server, this is replaced by a function that reads them from a file."""
    return _latest


def loading_library() -> str:
    """In a server, this is replaced by a function that names the library's module that is being imported, if any."""
    return ""


@lru_cache(maxsize=None)  # noqa: UP033
def _of_library(module: str) -> random.Random:
    """What it draws as it loads is the same whenever that is, and shifts no other draw. So it can be loaded ahead."""
    return random.Random(module)


class Stream(random.Random):
    """A random generator that is seeded anew for each tool call."""

    def __init__(self, name: str) -> None:
        super().__init__(0)
        self.name = name
        self.followed: str | None = None

    def seed(self, *arguments: Any, **options: Any) -> None:
        """A seed that the code gives holds until the next call."""
        self.followed = current()
        super().seed(*arguments, **options)

    def _follow(self) -> None:
        now = current()
        if self.followed != now:
            self.seed(f"{now.partition(' ')[2]} {self.name}")

    def random(self) -> float:
        if library := loading_library():
            return _of_library(library).random()
        self._follow()
        return super().random()

    def getrandbits(self, count: int) -> int:
        if library := loading_library():
            return _of_library(library).getrandbits(count)
        self._follow()
        return super().getrandbits(count)


_streams: dict[str, Stream] = {}


def stream(name: str) -> Stream:
    """Each user has its own, so that one that draws only once in a process does not shift the others."""
    return _streams.get(name) or _streams.setdefault(name, Stream(name))


def set_seed(value: str) -> None:
    global _latest
    _latest = f"{int(_latest.partition(' ')[0]) + 1} {value}"


def sql_random() -> int:
    return stream("sql").getrandbits(64) - (1 << 63)


def sql_random_blob(size: object) -> bytes:
    return stream("sql").randbytes(max(1, size) if isinstance(size, int) else 1)


def pin() -> None:
    module: Any = random
    for name in random.__all__:
        if getattr(getattr(random, name), "__self__", None) is module._inst:
            setattr(random, name, getattr(stream("random"), name))

    def urandom(size: int, /) -> bytes:
        return stream(f"bytes for {sys._getframe(1).f_globals.get('__name__')}").randbytes(size)

    def seed_generator(self: Any, a: Any = None, version: int = 2) -> None:
        """One that is made without a seed becomes a stream. `tempfile` must not give attempts the same names."""
        original(self, a, version)
        new = a is None and type(self) is random.Random and sys._getframe(1).f_code is random.Random.__init__.__code__
        if new and sys._getframe(2).f_globals.get("__name__") != "tempfile":
            self.name = str(stream("generators").getrandbits(64))
            self.followed = None
            self.__class__ = Stream

    original = random.Random.seed
    module.Random.seed = seed_generator
    os.urandom = module._urandom = urandom

    def uuid1(node: int | None = None, clock_seq: int | None = None) -> uuid.UUID:
        """The real one counts on from the last that this process made."""
        return uuid.UUID(int=stream("uuid1").getrandbits(128), version=1)

    uuid.uuid1 = uuid1
