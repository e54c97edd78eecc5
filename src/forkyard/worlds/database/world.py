"""A folder as a World, and one attempt's database as an Instance."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from forkyard.core.episodes import Action, Exchange, Observation, Reply, Step, Verdict
from forkyard.core.errors import AttemptError, BadInput, PermanentError
from forkyard.core.messages import ToolCall, ToolSpec
from forkyard.core.protocols import Judge
from forkyard.core.records import digest, suggest
from forkyard.core.rows import Changes, RowChange, compact, in_tables, joined, tables_of
from forkyard.core.tasks import Problem, Task, Traits
from forkyard.core.text import shorten
from forkyard.worlds import conduct
from forkyard.worlds.database import keys, results
from forkyard.worlds.database.backend import CallResult, State
from forkyard.worlds.database.columns import Columns
from forkyard.worlds.database.copies import Copy
from forkyard.worlds.database.grader import differences, net_changes, surely_matter
from forkyard.worlds.database.host import NO_TOOLS, ToolHost, open_host
from forkyard.worlds.database.lending import Lendable, with_stamps
from forkyard.worlds.database.luck import Luck
from forkyard.worlds.database.played import PlayedCall, PlayedCalls
from forkyard.worlds.database.policy import policy_hash, read_policy
from forkyard.worlds.database.settings import read_settings
from forkyard.worlds.database.tables import SCHEMA, table_named
from forkyard.worlds.database.tasks import DatabaseTask, read_tasks, task_problems
from forkyard.worlds.replay import divergences

log = logging.getLogger("forkyard")
_SPREAD_BYTES = 256 << 20  # each process of a run keeps its own copy of the database


@asynccontextmanager
async def open_folder(folder: Path, options: Mapping[str, str]) -> AsyncIterator["DatabaseWorld"]:
    if options:
        raise BadInput(f"a database world takes no --option ({', '.join(options)}); its settings are in world.yaml")
    if not folder.is_dir():
        raise BadInput(f"{folder}: no such folder")
    settings = read_settings(folder)
    async with open_host(folder, settings) as host:
        async with Copy(host, host.backend.base) as copy:
            tools, sources = await copy.describe()
            about_tools = copy.instructions
        world = DatabaseWorld(host, folder, tools, about_tools)
        world.hashes |= sources
        try:
            yield world
        finally:
            await world.close()


class TaskStart(NamedTuple):
    """What every attempt at a task shares: where its copy comes from, and what the solution made of that."""

    origin: State
    setup: str | None  # unless the origin has had it already
    luck: Luck | None = None  # once the solution has been played


class DatabaseWorld:
    def __init__(self, host: ToolHost, folder: Path, tools: Sequence[ToolSpec], about_tools: str = "") -> None:
        """`about_tools` is a server's own instructions, which follow the policy."""
        self.host = host
        self.traits = Traits(
            lacks_tools=not tools,
            keys={name: table.key for name, table in host.backend.tables.items()},
            spreads=host.backend.immutable and host.backend.base.size < _SPREAD_BYTES,
        )
        settings = host.settings
        base = host.backend
        policy = read_policy(folder, settings, tools)
        self.briefing = policy.model_copy(update={"instructions": f"{policy.instructions}\n\n{about_tools}".strip()})
        self.tasks = read_tasks(folder, tools, DatabaseTask)
        if not tools and any(task.solution for task in self.tasks):
            raise BadInput(f"{folder}: {NO_TOOLS}")
        self.columns = Columns(base.tables, settings, may_grow=not tools)
        self.problems = [*self.columns.problems, *task_problems(self.tasks, tools, base.tables)]
        grading = settings.model_dump(
            include={"ignore", "unordered", "stamps", "natural_keys", "references"}, exclude_defaults=True
        )
        self.hashes = {
            "database": base.digest,
            "policy.md": policy_hash(policy),
            "grading rules": digest(grading),
            "clock": digest(settings.now),
        }
        self._starts: dict[int, tuple[Task, asyncio.Task[TaskStart]]] = {}

    @asynccontextmanager
    async def open(self, task: Task, seed: int) -> AsyncIterator["DatabaseInstance"]:
        """The seed is not used: every attempt must face the world in which the solution ran."""
        assert isinstance(task, DatabaseTask)
        async with self.instance(task, await self._start_of(task)) as instance:
            yield instance

    async def idle_surely_fails(self, task: Task) -> bool:
        if not isinstance(task, DatabaseTask) or task.expect or task.result:
            return False
        luck = (await self._start_of(task)).luck
        return bool(luck and surely_matter(luck.solution.changes, self.columns))

    async def _start_of(self, task: DatabaseTask) -> TaskStart:
        if id(task) not in self._starts:
            if len(self._starts) >= 1024:
                del self._starts[next(iter(self._starts))]
            self._starts[id(task)] = task, asyncio.create_task(self._prepare(task))
        try:
            return await asyncio.shield(self._starts[id(task)][1])
        except AttemptError:
            self._starts.pop(id(task), None)
            raise

    async def adopt(self, tasks: Sequence[Task]) -> tuple[Sequence[Task], Sequence[Problem]]:
        own = [DatabaseTask(**task.model_dump(include=set(Task.model_fields), exclude_defaults=True)) for task in tasks]
        return own, list(task_problems(own, self.briefing.tools, self.host.backend.tables))

    @asynccontextmanager
    async def instance(self, task: DatabaseTask, start: TaskStart) -> AsyncIterator["DatabaseInstance"]:
        async with Copy(self.host, start.origin, start.setup) as copy:
            yield DatabaseInstance(self, task, start, copy)

    async def _prepare(self, task: DatabaseTask) -> TaskStart:
        start = TaskStart(self.host.backend.base, task.setup)
        if task.setup:
            async with Copy(self.host, start.origin, start.setup) as copy:
                state = await copy.state()  # this also finds a broken setup before a model is paid
            start = TaskStart(state, None) if self.host.backend.immutable else start
        calls = [call.to_call() for call in task.solution or ()]

        async def solve(seeds: Sequence[str] = (), calls: Sequence[ToolCall] = calls) -> PlayedCalls:
            async with self.instance(task, start) as solver:
                if task.result:
                    return PlayedCalls([], solver.graded(await solver.copy.run_result(task.result)))
                for call, seed in zip_longest(calls, seeds):
                    await solver.step(call, seed)
                return await solver.played()

        solution = await solve()
        if not solution.accepted:
            failures = [
                f"step {number}, {call.name}: {shorten(exchange.observation.text.removeprefix('Error: '))}"
                for number, (call, *_, exchange) in enumerate(solution.calls, 1)
                if exchange.observation.rejected
            ]
            cause = " And at ".join(failures[:5])
            raise PermanentError(f"the solution fails at {cause}{self.host.sources.hint(cause)}")
        if task.result and not solution.changes:
            raise PermanentError("its result changes no graded row; write `solution: []` if nothing should change")
        altered = next((c.after for c in in_tables(solution.changes, SCHEMA.name.__eq__) if c.after), None)
        if altered:
            raise PermanentError(
                f"the solution creates or alters the table {altered['table']}, whose rows could then not be graded; "
                "put it in the world's schema, or have the code create it as it starts"
            )
        history = [made.exchange for made in solution.calls]
        if keys.in_doubt(history):
            # A random key or a counter comes out differently in another order or a second time; a derived one does not.
            history += [made.exchange for made in (await solve(calls=[*reversed(calls), *calls])).calls]
        real_clock = self.host.surroundings.now is None
        return start._replace(luck=Luck(solution, keys.varying(history), self.columns, solve, real_clock))

    async def close(self) -> None:
        """Solutions that are still running hold clones and servers."""
        preparing = [job for _, job in self._starts.values()]
        for job in preparing:
            job.cancel()
        await asyncio.gather(*preparing, return_exceptions=True)


class DatabaseInstance(Lendable):
    def __init__(self, world: DatabaseWorld, task: DatabaseTask, start: TaskStart, copy: Copy) -> None:
        super().__init__()
        self.world = world
        self.task = task
        self.start = start
        self.copy = copy
        self.briefing = world.briefing.model_copy(update={"task": task.id, "query": task.query})
        self.history: list[Exchange] = []
        self.seeds: list[tuple[str, float]] = []  # of each exchange, with the time at which it ended

    async def step(self, action: Action, seed: str | None = None) -> Observation:
        seed = seed or self._seed(action)
        if isinstance(action, Reply):
            changes = await self.applications_changes({}) if self.lent_at else []
            result = CallResult(Observation(ended_by="agent", answerable=True), tuple(changes))
        elif self.lent_at:
            result = self.witnessed.pop(0)
        else:
            result = await self._call(action, seed)
        observation = result.observation
        self.history.append(
            Exchange(action=action, observation=observation, changes=result.changes, crash=result.crash)
        )
        self.seeds.append((seed, time.time()))
        return observation

    def _seed(self, action: Action) -> str:
        """The same in each attempt's first call of a tool, in each second, and so on."""
        if isinstance(action, Reply):
            return ""
        counted = (e.action for e in self.history if e.changes or not e.observation.rejected)
        number = sum(isinstance(earlier, ToolCall) and earlier.name == action.name for earlier in counted)
        return f"{self.task.id} {number} {action.name}"

    async def _call(self, call: ToolCall, seed: str) -> CallResult:
        names = [tool.name for tool in self.briefing.tools]
        if call.malformed:
            return CallResult(Observation(text=f"Error: Unreadable call: {call.malformed.cause}.", rejected=True))
        if call.name not in names:
            name = shorten(call.name, 80)
            return CallResult(Observation(text=f"Error: Unknown tool {name!r}{suggest(name, names)}.", rejected=True))
        return await self.copy.call(call, seed)

    async def net_changes(self) -> Changes:
        late = await self.copy.late_changes()
        if late:
            self.history[-1] = self.history[-1].model_copy(
                update={"changes": net_changes([self.history[-1].changes, late])}
            )
        return self.graded(net_changes(exchange.changes for exchange in self.history))

    def graded(self, changes: Sequence[RowChange]) -> Changes:
        columns = self.world.columns
        named = [table_named(columns.tables, name) for name in self.task.may_change]
        free = columns.ignored_tables | {table.name for table in named if table}
        return in_tables(changes, lambda table: table not in free)

    async def played(self) -> PlayedCalls:
        changes = await self.net_changes()
        calls = [
            PlayedCall(exchange.action, seed, at, exchange)
            for exchange, (seed, at) in zip(self.history, self.seeds, strict=True)
            if isinstance(exchange.action, ToolCall)
        ]
        return PlayedCalls(calls, changes)

    @asynccontextmanager
    async def fork(self) -> AsyncIterator["DatabaseInstance"]:
        """A process of its own may keep state in memory, which only replaying its calls brings back."""
        played = await self.played()
        if self.copy.has_memory:
            async with self.world.instance(self.task, self.start) as child:
                differs = await anext(divergences(child, self.history), None)
                if not differs and self.start.luck and self.start.luck.alike(played, await child.played()):
                    yield child
                    return
            if not self.copy.rows_suffice:
                raise AttemptError("the attempt cannot be forked, as it does not replay the same way")
            log.warning(
                "task %s: a replay came out differently, so the fork has the rows but not its process's memory",
                self.task.id,
            )
        async with self.copy.fork() as copy:
            child = DatabaseInstance(self.world, self.task, self.start, copy)
            child.history, child.seeds = list(self.history), list(self.seeds)
            yield child

    async def grade(self, steps: Sequence[Step], judge: Judge | None = None) -> Verdict:
        task = self.task
        columns = self.world.columns
        luck = self.start.luck
        assert luck
        played = await self.played()
        checks = list(conduct.checks(task, self.history))
        if task.expect:
            if SCHEMA.name not in tables_of(played.changes):  # or the queries might not even run
                checks += await self.copy.expect(task.expect)
            found = differences([], played.changes, columns, luck.varying)
        elif task.result or self.lent_at:
            now = self.world.host.settings.now.timestamp()
            each = joined(exchange.changes for exchange in self.history)
            if not self.lent_at:
                each = compact(with_stamps(change, {}, now, self.seeds[0][1]) for change in each)
            found = results.differences(luck.solution.changes, played, each, columns, luck.varying, now)
        else:
            found = await luck.differences(played)
        return await conduct.with_rubrics(Verdict(differences=tuple(found), checks=tuple(checks)), task, steps, judge)
