"""A folder of Harbor tasks as a World."""

import asyncio
import math
from collections.abc import AsyncIterator, Mapping, Sequence, Set
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from string import Template

from forkyard.core.episodes import Briefing
from forkyard.core.errors import BadInput, PermanentError
from forkyard.core.records import digest
from forkyard.core.tasks import Problem, Task, Traits
from forkyard.sandbox.sandbox import Sandboxes
from forkyard.wire.sandboxes import open_sandboxes
from forkyard.worlds.harbor.entrypoint import entrypoint_running
from forkyard.worlds.harbor.episode import SHELL, TerminalInstance
from forkyard.worlds.harbor.grading import TerminalGrader
from forkyard.worlds.harbor.options import TerminalOptions
from forkyard.worlds.harbor.prepare import PreparedTask, prepare
from forkyard.worlds.harbor.prepared_tasks import PreparedTasks
from forkyard.worlds.harbor.tasks import TaskFiles, TaskSet, read_tasks
from forkyard.worlds.options import read_options


@asynccontextmanager
async def open_tasks(path: Path, given: Mapping[str, str]) -> AsyncIterator["HarborWorld"]:
    root, options = path.resolve(), read_options("harbor", TerminalOptions, given)
    async with AsyncExitStack() as stack:
        yield HarborWorld(root, read_tasks(root, options), options, stack)


class HarborWorld:
    """No runtime is opened until an attempt needs it, and `stack` closes it."""

    def __init__(self, root: Path, found: TaskSet, options: TerminalOptions, stack: AsyncExitStack) -> None:
        self.options, self._stack = options, stack
        self.tasks, self._sources, self._problems = found
        self._instructions = Path(__file__).with_name("instructions.md").read_text(encoding="utf-8").strip()
        self.hashes = {"instructions": digest([self._instructions, SHELL.model_dump()])}
        notes = {"network": options.network, "command timeout": f"{options.timeout:g} seconds"}
        notes |= options.model_dump(include={"image", "images", "history", "env"}, exclude_defaults=True)
        self.traits = Traits(notes=notes, quick_idle=False, free_form=True)
        self._graders = {
            task.id: TerminalGrader(task, self._sources[task.id], options)
            for task in self.tasks
            if task.id in self._sources
        }
        self._root = root
        self._starts = PreparedTasks()
        self._opened: Sandboxes | BadInput | None = None
        self._opening = asyncio.Lock()

    @property
    def problems(self) -> list[Problem]:
        return self.problems_of({task.id for task in self.tasks})

    def problems_of(self, ids: Set[str | None]) -> list[Problem]:
        found = [problem for problem in self._problems if problem.task in ids]
        for id, source in self._sources.items():
            try:
                if id in ids:
                    _ = source.dockerfile
            except BadInput as error:
                found.append(Problem(task=id, message=str(error)))
        return found

    async def sandboxes(self) -> Sandboxes:
        async with self._opening:
            if self._opened is None:
                try:
                    self._opened = await self._stack.enter_async_context(open_sandboxes(self.options.runtime))
                    self._stack.push_async_callback(self._starts.release)
                except BadInput as error:
                    self._opened = error
        if isinstance(self._opened, BadInput):
            raise PermanentError(str(self._opened))
        return self._opened

    @asynccontextmanager
    async def open(self, task: Task, seed: int) -> AsyncIterator[TerminalInstance]:
        source = self._source(task)
        options = self.options
        network = options.agent_is_online(source.config)
        async with self._start(task) as start, AsyncExitStack() as stack:
            instructions = Template(self._instructions).substitute(
                workdir=start.shell.workdir, timeout=f"{options.timeout:g}", network="on" if network else "off"
            )
            briefing = Briefing(task=task.id, instructions=instructions, tools=(SHELL,), query=task.query)
            seconds = source.config.agent.timeout_sec or math.inf
            box = await stack.enter_async_context(await start.snapshot.fork(network))
            await stack.enter_async_context(entrypoint_running(box, start))
            yield TerminalInstance(briefing, box, start, self._graders[task.id], options.timeout, seconds, stack)

    async def cheats(self, task: Task) -> Sequence[str]:
        async with self._start(task) as start:
            return await self._graders[task.id].cheats(start)

    def _source(self, task: Task) -> TaskFiles:
        for problem in self.problems_of({task.id}):
            raise PermanentError(problem.message)
        return self._sources[task.id]

    @asynccontextmanager
    async def _start(self, task: Task) -> AsyncIterator[PreparedTask]:
        source = self._source(task)
        sandboxes = await self.sandboxes()
        async with self._starts.use(
            task.id, lambda: prepare(sandboxes, source, self.options, self._hidden(source.folder))
        ) as start:
            yield start

    def _hidden(self, folder: Path) -> list[str]:
        """The world's folder, and wherever the task's links lead."""
        paths = {path.resolve() for path in (self._root, folder, folder / "tests", folder / "solution")}
        return sorted(str(path) for path in paths if paths.isdisjoint(path.parents))
