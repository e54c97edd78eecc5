"""One attempt at a terminal."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace

from forkyard.core.episodes import Action, Briefing, Exchange, Observation, Reply, Step, Verdict
from forkyard.core.errors import NoShell
from forkyard.core.messages import ToolCall, ToolSpec
from forkyard.core.protocols import Judge
from forkyard.core.text import encodable, shorten
from forkyard.sandbox.sandbox import Sandbox, Workplace
from forkyard.worlds.harbor.entrypoint import entrypoint_running
from forkyard.worlds.harbor.grading import TerminalGrader, broken
from forkyard.worlds.harbor.prepare import PreparedTask
from forkyard.worlds.harbor.shell import file_fault

SHELL = ToolSpec(
    name="shell",
    description="Run a command in a new shell, and get its output and exit status.",
    parameters={
        "type": "object",
        "properties": {"command": {"type": "string"}},
        "required": ["command"],
        "additionalProperties": False,
    },
)


@dataclass
class TerminalInstance:
    briefing: Briefing
    box: Sandbox | NoShell  # a copy of a sandbox whose shell the agent broke cannot start
    prepared: PreparedTask
    grader: TerminalGrader
    timeout: float
    seconds_left: float  # for all its commands
    stack: AsyncExitStack  # closes with it
    history: list[Exchange] = field(default_factory=list)

    async def step(self, action: Action) -> Observation:
        if isinstance(action, Reply):
            observation = Observation(ended_by="agent", answerable=True)
        else:
            observation = await self._call(action)
        self.history.append(Exchange(action=action, observation=observation))
        return observation

    async def workplace(self, mounts: Sequence[str]) -> Workplace:
        """For a harness, which runs its own commands. Mounts are fixed at a start, so the work moves to a fork."""
        if isinstance(self.box, NoShell):
            raise self.box
        old, shell = self.box, self.prepared.shell
        origin = old if self.history else self.prepared.snapshot  # an entrypoint may not bear running twice
        self.box = await self.stack.enter_async_context(await origin.fork(old.spec.network, mounts))
        await old.close()
        await self.stack.enter_async_context(entrypoint_running(self.box, self.prepared, checked=not self.history))
        return Workplace(self.box, shell.workdir, shell.env, self.seconds_left, shell.user)

    async def _call(self, call: ToolCall) -> Observation:
        fault = _fault(call)
        if fault:
            return Observation(text=f"Error: {fault}", rejected=True)
        command = encodable(call.arguments["command"])
        spent = "[the time for this task is spent]"
        if self.seconds_left <= 0:
            return Observation(text=spent, ended_by="time")
        limit = min(self.timeout, self.seconds_left)
        try:
            if isinstance(self.box, NoShell):
                raise self.box
            result = await self.prepared.shell.run(self.box, command, limit)
        except NoShell:
            return Observation(text="[the shell no longer starts]")
        except OSError as error:
            return Observation(text=f"[the shell no longer starts: {file_fault(error)}]")
        self.seconds_left -= limit if result.timed_out else result.seconds
        output = "".join(text.removesuffix("\n") + "\n" for text in (result.stdout, result.stderr) if text)
        if self.seconds_left <= 0:
            return Observation(text=output + spent, ended_by="time")
        status = f"timed out after {limit:g} seconds" if result.timed_out else f"exit status {result.exit_code}"
        return Observation(text=f"{output}[{status}]")

    @asynccontextmanager
    async def fork(self) -> AsyncIterator["TerminalInstance"]:
        """With this one's files and none of its processes. The entrypoint is started again."""
        async with AsyncExitStack() as stack:
            child = replace(self, history=list(self.history), stack=stack)
            if isinstance(self.box, Sandbox):
                try:
                    child.box = await stack.enter_async_context(await self.box.fork())
                    await stack.enter_async_context(entrypoint_running(child.box, self.prepared, checked=False))
                except NoShell as error:
                    child.box = error
            yield child

    async def grade(self, steps: Sequence[Step], judge: Judge | None = None) -> Verdict:
        if isinstance(self.box, NoShell):
            return broken(str(self.box))
        return await self.grader.grade(self.box, self.prepared)


def _fault(call: ToolCall) -> str | None:
    if call.malformed:
        return call.malformed.cause
    if call.name != SHELL.name:
        return f"there is no tool {shorten(call.name)!r}; the only one is shell"
    command = call.arguments.get("command")
    if len(call.arguments) != 1 or not isinstance(command, str):
        return "shell takes one argument, `command`, which is text"
    if not command.strip():
        return "the command is empty"
    if "\0" in command:
        return "a command cannot hold a NUL character"
    return None
