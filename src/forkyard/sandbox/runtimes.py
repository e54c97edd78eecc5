"""Choosing a runtime. There is never a fallback to running without isolation."""

import os
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager

from forkyard.core.errors import BadInput
from forkyard.core.records import suggest
from forkyard.core.text import listed
from forkyard.sandbox.machine import Runtime

VARIABLE = "FORKYARD_RUNTIME"
NAMES = ("bubblewrap", "docker", "podman", "kubernetes")


@asynccontextmanager
async def open_runtime(name: str | None = None) -> AsyncIterator[Runtime]:
    """By default the one that FORKYARD_RUNTIME names, or else the first local one that works."""
    name = name or os.environ.get(VARIABLE)
    causes = []
    if name and name not in NAMES:
        raise BadInput(f"{name!r} is not a runtime{suggest(name, NAMES)}; there are {', '.join(NAMES)}")
    async with AsyncExitStack() as stack:
        for candidate in [name] if name else NAMES[:3]:
            try:
                runtime = await stack.enter_async_context(_opening(candidate))
                break
            except BadInput as error:
                causes.append(f"{candidate}: {error}")
        else:
            raise BadInput(listed("no sandbox runtime works here, and commands never run without one:", causes))
        yield runtime


def _opening(name: str) -> AbstractAsyncContextManager[Runtime]:
    """Each raises BadInput, saying what to install, where it cannot work."""
    if name == "bubblewrap":
        from forkyard.sandbox.bubblewrap.runtime import open_bubblewrap

        return open_bubblewrap()
    if name == "kubernetes":
        try:
            from forkyard.sandbox.kubernetes.runtime import open_kubernetes
        except ModuleNotFoundError:
            raise BadInput("install the extra: pip install 'forkyard[kubernetes]'") from None

        return open_kubernetes()
    from forkyard.sandbox.docker.runtime import open_docker

    return open_docker(name)
