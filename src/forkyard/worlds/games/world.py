"""A set of games as a World."""

import asyncio
import json
import sys
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

from pydantic import Field

from forkyard.core.episodes import Briefing
from forkyard.core.errors import AttemptError, BadInput
from forkyard.core.records import digest
from forkyard.core.tasks import Problem, SolutionCall, Task, Traits
from forkyard.core.text import encodable
from forkyard.processes.environment import minimal_environment
from forkyard.processes.forks import ForkServer
from forkyard.processes.pools import ForkingPool, ReusingPool
from forkyard.sandbox.guard import scratch_folder
from forkyard.worlds.games.commands import ACT
from forkyard.worlds.games.engines.engine import Catalogue
from forkyard.worlds.games.episode import GameInstance

Solution = Sequence[SolutionCall] | None


class GameTask(Task):
    """Its `query` only names it. What the agent reads first comes from the game, once that is loaded."""

    game: str = Field(exclude=True)  # what the engine knows it by, such as a path, which is no part of its identity
    content: str = ""  # a hash of its file, if it has one

    _solve: Callable[[str], Awaitable[Solution]]

    async def reference(self) -> Solution:
        return await self._solve(self.game)

    def _givens(self) -> list[str | None]:
        return [self.query, self.content]


class GameWorld:
    problems: Sequence[Problem] = ()

    def __init__(
        self, games: ForkingPool | ReusingPool, catalogue: Catalogue, instructions: str, traits: Traits
    ) -> None:
        self._games, self._instructions = games, instructions
        self.tasks = [GameTask(**fields) for fields in catalogue.tasks]
        for task in self.tasks:
            task._solve = self._solve
        self.hashes = {"instructions": digest([instructions, ACT.model_dump()]), "rules": digest(catalogue.version)}
        split = traits.default_split if any(task.split == traits.default_split for task in self.tasks) else None
        self.traits = traits.model_copy(update={"default_split": split, "quick_idle": False, "free_form": True})
        self._solutions: dict[str, Solution] = {}
        self._solving: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    @asynccontextmanager
    async def open(self, task: Task, seed: int) -> AsyncIterator[GameInstance]:
        """A task is the same game at every attempt, whatever the seed."""
        assert isinstance(task, GameTask)
        async with self._games.start(task.game) as (process, first):
            query = encodable(first.text)
            briefing = Briefing(task=task.id, instructions=self._instructions, tools=(ACT,), query=query)
            yield GameInstance(briefing, process, first, None if self._games.forks else partial(self.open, task, seed))

    async def _solve(self, game: str) -> Solution:
        async with self._solving[game]:
            if game not in self._solutions:
                async with self._games.start(game) as (process, _):
                    commands = await process.call("solve", doing="running its expert")
                self._solutions[game] = commands and tuple(
                    SolutionCall(tool=ACT.name, arguments={"command": command}) for command in commands
                )
        return self._solutions[game]


@asynccontextmanager
async def open_games(
    engine: str,
    settings: Mapping[str, object],
    *,
    host: type[ForkingPool | ReusingPool],
    keep: int,
    timeout: float,
    instructions: str,
    traits: Traits,
    variables: Sequence[str] = (),
) -> AsyncIterator[GameWorld]:
    """`engine` is MODULE:CLASS in engines/, and is built from `settings` in a worker."""
    async with AsyncExitStack() as stack:
        environment = minimal_environment(variables) | {"TMPDIR": str(stack.enter_context(scratch_folder()))}
        command = [sys.executable, "-P", "-m", f"{__package__}.engines", engine, json.dumps(settings)]
        template = ForkServer("the game", command, Path.cwd(), environment, timeout)
        stack.push_async_callback(template.close)
        games = host(template, keep)
        stack.push_async_callback(games.release)
        try:
            refusal = await template.loaded()
            if refusal:
                raise refusal
            async with (games if isinstance(games, ReusingPool) else ReusingPool(template, 0)).process() as process:
                catalogue = await process.call("catalogue", doing="listing its tasks")
        except AttemptError as error:
            raise BadInput(str(error)) from None
        yield GameWorld(games, catalogue, instructions, traits)
