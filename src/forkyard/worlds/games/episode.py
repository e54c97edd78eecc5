"""One attempt at a game."""

import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field, replace

from forkyard.core.episodes import Action, Briefing, Check, Exchange, Observation, Reply, Step, Verdict
from forkyard.core.errors import Diverged
from forkyard.core.messages import ToolCall
from forkyard.core.protocols import Judge
from forkyard.core.text import encodable, redact, shorten
from forkyard.processes.copies import CopyableWorker
from forkyard.worlds.games.commands import ACT
from forkyard.worlds.games.engines.engine import GameState
from forkyard.worlds.replay import difference, replay


@dataclass
class GameInstance:
    briefing: Briefing
    process: CopyableWorker
    state: GameState
    reopen: Callable[[], AbstractAsyncContextManager["GameInstance"]] | None  # set if the process cannot be copied
    history: list[Exchange] = field(default_factory=list)

    async def step(self, action: Action) -> Observation:
        crash = None
        fault = _fault(action) if isinstance(action, ToolCall) else None
        if isinstance(action, Reply):
            observation = Observation(ended_by="agent")
        elif self.state.over:
            observation = Observation(text="The game is over.", rejected=True, ended_by="world")
        elif fault:
            observation = Observation(text=f"Error: {fault}", rejected=True)
        else:
            command = encodable(action.arguments["command"])
            now = self.state = await self.process.call("act", command, doing=f"playing {shorten(command)!r}")
            text = redact(now.text, os.environ) if now.crash else encodable(now.text)
            observation = Observation(text=text, rejected=now.rejected, ended_by="world" if now.over else None)
            crash = now.crash and redact(now.crash, os.environ)
        self.history.append(Exchange(action=action, observation=observation, crash=crash))
        return observation

    async def admissible(self) -> Sequence[ToolCall]:
        """The actions that the game lists now."""
        commands = [] if self.state.over else await self.process.call("admissible", doing="listing its commands")
        return [ToolCall(name=ACT.name, arguments={"command": command}) for command in commands]

    @asynccontextmanager
    async def fork(self) -> AsyncIterator["GameInstance"]:
        if self.reopen is None:
            async with self.process.fork() as process:
                yield replace(self, process=process, history=list(self.history))
            return
        history = list(self.history)
        state = self.state
        async with self.reopen() as child:
            start = difference(
                "the start", Observation(text=self.briefing.query), Observation(text=child.briefing.query)
            )
            if start:
                raise Diverged(start)
            await replay(child, history)
            if (state.score, state.over) != (child.state.score, child.state.over):
                raise Diverged(f"the game does not replay the same way: its score is now {child.state.score!r}")
            yield child

    async def grade(self, steps: Sequence[Step], judge: Judge | None = None) -> Verdict:
        won = Check(kind="game", subject="the game is won", passed=self.state.won, reason=self.state.score)
        return Verdict(checks=(won,))


def _fault(call: ToolCall) -> str | None:
    if call.malformed:
        return call.malformed.cause
    if call.name != ACT.name:
        return f"there is no tool {shorten(call.name)!r}; the only one is act"
    if call.arguments.keys() != {"command"} or not isinstance(call.arguments["command"], str):
        return "act takes one argument, `command`, which is text"
    return None
