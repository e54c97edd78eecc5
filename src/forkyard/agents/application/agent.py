"""Playing an attempt with an application."""

import asyncio
import os
import re
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from contextvars import Context
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp

from forkyard.agents.application.client import ApplicationClient, RouteAnswer
from forkyard.agents.application.definition import ApplicationDefinition, filled
from forkyard.agents.application.surroundings import confinement_for, variables_for
from forkyard.agents.harness.host import Harness, HarnessHost
from forkyard.core.episodes import Reply
from forkyard.core.errors import AttemptError, ContextOverflow, HarnessQuit, PermanentError
from forkyard.core.messages import Message
from forkyard.core.protocols import Env, Model
from forkyard.core.text import hide, hide_addresses, redact, secret_values, shorten
from forkyard.processes.confinement import CannotConfine, RunningProgram, start_program
from forkyard.processes.launcher import WarmLoan
from forkyard.processes.web import claimed_port
from forkyard.wire.listening import listening
from forkyard.wire.proxy.recorder import RecordingProxy

_WHERE = "It must take its model's address from OPENAI_BASE_URL or ANTHROPIC_BASE_URL"
_UNCONFINED = (
    "this system cannot keep the application from the network and your files ({}), so it was not started. If it can "
    "send no real mail or money, write `allow: everything` in a YAML file for it"
)


class ApplicationAgent(Harness):
    has_own_tools = True

    def __init__(self, name: str, definition: ApplicationDefinition, folder: Path) -> None:
        self.name, self.definition, self.folder = name, definition, folder
        self._starting = asyncio.Semaphore(os.cpu_count() or 1)  # or a crowd of them would all start too slowly

    async def run_on(self, host: HarnessHost, env: Env, model: Model, prefix: Sequence[Message]) -> None:
        definition = self.definition
        proxy = RecordingProxy(model, host.sees_images)
        loan = await host.lend(proxy)
        attempt = _Attempt(self.name, proxy)
        async with AsyncExitStack() as stack:
            gateway = await stack.enter_async_context(listening(proxy))
            async with self._starting:
                port = definition.port or stack.enter_context(claimed_port())
                address = f"http://127.0.0.1:{gateway}/{proxy.token}"
                variables = variables_for(definition, loan, address, proxy.token, port)
                confinement = confinement_for(definition, self.folder, loan, variables, attempt.note_bypass)
                command = filled(definition.command, dict(variables))
                assert isinstance(loan, WarmLoan)
                starter = loan.starter.also(proxy.token, *([] if definition.port else [str(port)]))
                starting = start_program(command, self.folder, variables, confinement, starter)
                try:
                    attempt.program = await stack.enter_async_context(starting)
                except CannotConfine as error:
                    raise PermanentError(_UNCONFINED.format(error)) from None
                except OSError as error:
                    raise PermanentError(f"{self.name} does not start: {command[0]}: {error.strerror}") from None
                client = ApplicationClient(definition, attempt.program, port, variables)
                await stack.enter_async_context(client.session)
                await attempt.wait_until_it_listens(port, definition.start_timeout)
            await host.begin()
            stack.callback(attempt.note_refusals, attempt.program.failed_connections())
            message = env.briefing.query
            while (reply := await attempt.ask(client, message)) is not None:
                client.note_reply(reply)
                answer = await env.step(Reply(text=reply))
                if answer.over:
                    return
                message = answer.text


@dataclass
class _Attempt:
    """Tells from a running application's behaviour whose fault an ending is."""

    name: str
    proxy: RecordingProxy
    program: RunningProgram = field(init=False)
    bypassed: str = ""  # a provider's host

    def note_bypass(self, host: str) -> None:
        self.bypassed = host
        self.proxy.ended.set()

    def note_refusals(self, at_the_start: int) -> None:
        """The application may have hidden from its model that it could not connect."""
        if self.program.failed_connections() > at_the_start:
            self.proxy.transcript.left_out.add("connections to addresses that `allow` does not list")

    def _says(self, what: str) -> str:
        output = self.program.last_output() or "(nothing)"
        if re.search(r"unable to open database|CANTOPEN", output):
            what += ". The source database is out of its reach; it must take its address from DATABASE_URL"
        if "ModuleNotFoundError" in output:
            what += ". A YAML file for it can name the Python that has its packages, as `python:` or in `run`"
        return hide_addresses(
            hide(redact(f"{self.name} {what}. The end of its output:\n{output}", os.environ), [self.proxy.token])
        )

    async def wait_until_it_listens(self, port: int, timeout: float) -> None:
        if await self.program.listens(port, timeout):
            return
        status = self.program.process.returncode
        if status is None:
            raise AttemptError(self._says("did not listen on $PORT within `start_timeout`"))
        raise PermanentError(self._says(f"does not start: it ended with status {status}"))

    async def ask(self, client: ApplicationClient, message: str) -> str | None:
        """Its reply, or None if the episode ended meanwhile."""
        proxy = self.proxy
        # Outside the clock's context, where this request would count as the agent's wait for a model of its own.
        sending = asyncio.create_task(client.send(message), context=Context())
        ending = asyncio.create_task(proxy.ended.wait())
        try:
            await asyncio.wait([sending, ending], return_when=asyncio.FIRST_COMPLETED)
        finally:
            sending.cancel()
            ending.cancel()
            await asyncio.gather(sending, ending, return_exceptions=True)
        if self.bypassed:
            raise PermanentError(self._says(f"calls {self.bypassed}, past the proxy. {_WHERE}"))
        if isinstance(proxy.fault, AttemptError | ContextOverflow):
            raise proxy.fault
        if proxy.ended.is_set():
            return None
        try:
            answer = sending.result()
        except aiohttp.ClientError:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.program.process.wait(), 1)
            status = self.program.process.returncode
            raise self._failure("dropped the connection" if status is None else f"ended with status {status}") from None
        return self._text_of(answer)

    def _text_of(self, answer: RouteAnswer) -> str:
        if answer.status >= 300:
            body = "" if answer.text == "{}" else f": {shorten(answer.text, 500)}"
            raise self._failure(f"answered a message with status {answer.status}{body}")
        if not self.proxy.calls:
            raise PermanentError(self._says(f"replied {shorten(answer.text)!r}, and never called its model. {_WHERE}"))
        return hide_addresses(hide(answer.text, secret_values(os.environ)))

    def _failure(self, what: str) -> Exception:
        """Once its model has spoken, a crash is the application's own doing, and is graded."""
        if self.proxy.unforced:
            return AttemptError(self._says(f"{what}, after a reply whose format the proxy can ask for but not force"))
        if self.proxy.calls:
            return HarnessQuit(self._says(what))
        return PermanentError(self._says(f"{what}, and never called its model. {_WHERE}"))
