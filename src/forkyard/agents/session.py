"""Running a plain Python function, in any framework, as the agent."""

import asyncio
import inspect
import threading
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, TypeVar

from pydantic_core import to_json

from forkyard.core.episodes import Reply
from forkyard.core.messages import Message, ToolCall
from forkyard.core.protocols import Env, Model

Result = TypeVar("Result")
Arguments = Mapping[str, Any] | str


class Session:
    """One attempt, as your own agent sees it.

    `tools` and `messages` (the instructions and the query) are in Chat Completions form. An `async def` agent uses
    `acall` and `asay`; a plain function, which gets a thread of its own, uses `call` and `say`. `images` came with
    the latest result, as data: addresses.
    """

    def __init__(self, env: Env) -> None:
        self._env, self._loop, self._thread = env, asyncio.get_running_loop(), threading.current_thread()
        self.instructions = "\n\n".join(m.content for m in env.briefing.messages() if m.role == "system")
        self.query = env.briefing.query
        self.messages: list[Any] = [message.to_chat() for message in env.briefing.messages()]
        self.tools: list[Any] = [tool.to_chat() for tool in env.briefing.tools]
        self.images = env.briefing.images
        self.over = False

    async def acall(self, name: str, arguments: Arguments = "{}") -> str:
        """Run a tool, with its arguments as a mapping or as JSON. A rejection is text too, for the model to read."""
        text = arguments if isinstance(arguments, str) else to_json(arguments).decode()
        return await self._step(ToolCall.from_json(name, text))

    async def asay(self, text: str | None) -> str | None:
        """Reply to the user. Returns their answer, or None when the conversation is over."""
        answer = await self._step(Reply(text=text or ""))
        return None if self.over else answer

    def call(self, name: str, arguments: Arguments = "{}") -> str:
        return self._wait(self.acall(name, arguments))

    def say(self, text: str | None) -> str | None:
        return self._wait(self.asay(text))

    async def _step(self, action: ToolCall | Reply) -> str:
        # A framework may run its own event loop, on the agent's thread.
        observation = await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._env.step(action), self._loop))
        self.over, self.images = observation.over, observation.images
        return observation.text

    def _wait(self, work: Coroutine[Any, Any, Result]) -> Result:
        if threading.current_thread() is self._thread:
            work.close()
            raise RuntimeError("an async agent must use `await session.acall(...)` and `await session.asay(...)`")
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()


class FunctionAgent:
    """Calls `function(session)`. Text that it returns is its last reply."""

    resumable = False

    def __init__(self, function: Callable[[Session], Any]) -> None:
        self.function = function

    async def run(self, env: Env, model: Model, prefix: Sequence[Message]) -> None:
        session = Session(env)
        last = await asyncio.wrap_future(self._start(session))
        if inspect.isawaitable(last):  # calling an async function, however it is wrapped, ran none of it
            last = await last
        if isinstance(last, str) and not session.over:
            await session.asay(last)

    def _start(self, session: Session) -> Future[Any]:
        """A daemon thread, unlike a pool's, does not keep Ctrl-C waiting."""
        future: Future[Any] = Future()

        def work() -> None:
            with suppress(InvalidStateError):
                try:
                    future.set_result(self.function(session))
                except (StopIteration, SystemExit) as error:  # these two would upset the event loop
                    future.set_exception(RuntimeError(f"the agent raised {error!r}"))
                except BaseException as error:
                    future.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        return future
