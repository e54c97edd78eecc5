"""Comparing a sandbox's files with what they were, and putting them back. Names need not be UTF-8 here."""

import asyncio
import stat
import sys
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import aclosing, asynccontextmanager
from typing import Any, NamedTuple

from forkyard.core.errors import ConnectionLost
from forkyard.sandbox import transfer
from forkyard.sandbox.inside.frames import DATA, Message, message
from forkyard.sandbox.sandbox import Sandbox

FOLDER, FILE, PROGRAM, MOUNT, LINK = "folder", "file", "program", "mount", "link:"
_PATIENCE = 30  # seconds


class Survey(NamedTuple):
    kinds: dict[str, str]  # by path; a link's target follows LINK, and nothing under a mount is listed
    touched: set[str]  # every file that has changed since the time asked for, and maybe others
    time: int


class Content(NamedTuple):
    digest: str = ""
    text: str = ""
    whole: bool = False  # the text is not cut
    script: bool = False


async def survey(box: Sandbox, since: int = 0) -> Survey:
    kinds, touched = {}, set()
    async for answer in _answers(box, do="survey", since=since):
        for path, kind, recent in answer["entries"]:
            kinds[path] = kind
            if recent and since:
                touched.add(path)
    return Survey(kinds, touched, answer["time"])


async def examine(box: Sandbox, paths: Collection[str], texts: Iterable[str] = ()) -> dict[str, Content]:
    """Of those that can be read, through links. Only `texts` come with their text."""
    if not paths:
        return {}
    answers = _answers(box, do="examine", paths=list(paths), texts=list(texts))
    return {a["path"]: Content(*a["content"]) async for a in answers if "path" in a}


async def clear(box: Sandbox, paths: Collection[str]) -> None:
    """Remove them, from read-only folders too."""
    if paths:
        async for _ in _answers(box, do="clear", paths=list(paths)):
            pass


async def share(box: Sandbox, folder: str) -> None:
    """Make a folder in which every user may write."""
    async for _ in _answers(box, do="share", path=folder):
        pass


async def owner(box: Sandbox, user: str) -> tuple[int, int]:
    """The ids of `USER` or `USER:GROUP`."""
    [found] = [answer async for answer in _answers(box, do="find_account", user=user)]
    return found["uid"], found["gid"]


async def copy(source: Sandbox, target: Sandbox, path: str, kind: str) -> None:
    if kind.startswith(LINK):
        link = message(path="", mode=stat.S_IFLNK, target=kind.removeprefix(LINK))
        await transfer.push(target.machine, [link], do="take_tree", path=path)
        return
    async with aclosing(transfer.pull(source.machine, do="send_tree", path=path, owners=True)) as frames:
        await transfer.push(target.machine, frames, do="take_tree", path=path)


@asynccontextmanager
async def watching(box: Sandbox, folder: str) -> AsyncIterator[dict[str, int]]:
    """After the block, it has how often each name there was made, opened to write, moved, removed or given a mode.

    The name "" is the folder itself. A watch that is killed or stopped counts against that.
    """
    counts: dict[str, int] = {}
    async with await box.machine.connect() as channel:
        await channel.tell(do="watch", path=folder, workdir="/")
        await channel.hear()
        yield counts
        await channel.send(DATA, b"")
        try:
            counts |= (await asyncio.wait_for(channel.hear(), _PATIENCE))["counts"]
        except (ConnectionLost, TimeoutError):
            counts[""] = sys.maxsize


async def _answers(box: Sandbox, **request: Any) -> AsyncIterator[Message]:
    async with await box.machine.connect() as channel:
        await channel.tell(workdir="/", **request)
        while "done" not in (answer := await channel.hear()):
            yield answer
    yield answer
