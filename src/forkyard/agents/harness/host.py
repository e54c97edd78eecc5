"""The contract between the runner and an agent that is a program of its own."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Protocol

from forkyard.core.errors import PermanentError
from forkyard.core.messages import Message
from forkyard.core.protocols import Env, Model
from forkyard.sandbox.sandbox import Workplace
from forkyard.wire.proxy.transcript import Transcript


class HarnessHost(Protocol):
    """What the runner offers a harness, besides its Env and its Model."""

    @property
    def sees_images(self) -> bool: ...

    def adopt(self, transcript: Transcript) -> None:
        """Take the conversation from the harness's proxy."""

    async def workplace(self, mounts: Sequence[str]) -> Workplace | None:
        """The task's own sandbox, if it has one, with these paths of this machine in it."""


class Harness(ABC):
    resumable = False
    needs_model = True

    @abstractmethod
    async def run_on(self, host: HarnessHost, env: Env, model: Model, prefix: Sequence[Message]) -> None: ...

    async def run(self, env: Env, model: Model, prefix: Sequence[Message]) -> None:
        raise PermanentError("a harness can be played only by the runner")
