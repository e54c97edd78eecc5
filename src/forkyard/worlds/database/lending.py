"""An attempt's database in the hands of an application, whose calls are known only from its model's traffic."""

import time
from collections.abc import Sequence
from itertools import count
from typing import Any

from forkyard.core.abilities import Loan
from forkyard.core.episodes import Briefing, Exchange, Observation, Reply
from forkyard.core.errors import PermanentError
from forkyard.core.messages import ToolCall, ToolSpec
from forkyard.core.rows import Cell, RowChange
from forkyard.worlds.database.backend import CallResult
from forkyard.worlds.database.copies import Copy
from forkyard.worlds.database.grader import net_changes
from forkyard.worlds.database.keys import words
from forkyard.worlds.database.origins import is_about
from forkyard.worlds.database.tasks import DatabaseTask

_SLACK = 5  # seconds


class Lendable:
    """The part of a database world's instance that serves an application: `HostsApplications`."""

    task: DatabaseTask
    copy: Copy
    briefing: Briefing
    history: list[Exchange]
    seeds: list[tuple[str, float]]

    def __init__(self) -> None:
        self.lent_at: float | None = None  # the real time, if an application has the copy
        self.witnessed: list[CallResult] = []  # what the next steps give
        self._reseeds = count()

    async def lend(self) -> Loan:
        self.lent_at = time.time()
        return await self.copy.lend()

    async def begin(self) -> None:
        await self.copy.changes({})
        await self.reseed()

    def offers(self, instructions: str, tools: Sequence[ToolSpec]) -> None:
        self.briefing = self.briefing.model_copy(update={"instructions": instructions, "tools": tuple(tools)})

    async def reseed(self) -> None:
        """No seed comes twice, or a framework would give two messages one id."""
        await self.copy.reseed(f"{self.task.id} application {next(self._reseeds)}")

    async def witness(self, calls: Sequence[tuple[ToolCall, Observation]]) -> None:
        changes = await self.applications_changes({str(n): call.arguments for n, (call, _) in enumerate(calls)})
        shares = _shared_out(changes, [call for call, _ in calls])
        self.witnessed = [CallResult(seen, tuple(share)) for (_, seen), share in zip(calls, shares, strict=True)]

    def amend(self, call: ToolCall, observation: Observation) -> None:
        number = next(n for n, exchange in enumerate(self.history) if exchange.action is call)
        self.history[number] = self.history[number].model_copy(update={"observation": observation})

    async def last_changes(self) -> Sequence[RowChange]:
        changes = net_changes([*(result.changes for result in self.witnessed), await self.applications_changes({})])
        if changes and not self.history:
            self.history.append(Exchange(action=Reply(text=""), observation=Observation()))
            self.seeds.append(("", time.time()))
        if changes:
            last = self.history[-1]
            self.history[-1] = last.model_copy(update={"changes": net_changes([last.changes, changes])})
        return changes

    def restore(self, exchanges: Sequence[Exchange]) -> None:
        if self.task.expect:
            raise PermanentError("`expect` needs the database that the application left, which is gone")
        self.lent_at = time.time()
        self.history, self.seeds = list(exchanges), [("", 0.0)] * len(exchanges)

    async def applications_changes(self, arguments: dict[str, Any]) -> list[RowChange]:
        now = self.copy.host.settings.now.timestamp()
        return [with_stamps(change, arguments, now, self.lent_at or 0) for change in await self.copy.changes(arguments)]


def _shared_out(changes: Sequence[RowChange], calls: Sequence[ToolCall]) -> list[list[RowChange]]:
    """Calls of one reply run unseen together. Each row goes to the call whose arguments it has most of, or the last."""
    given = [set(words(call.arguments)) for call in calls]
    shares: list[list[RowChange]] = [[] for _ in calls]
    for change in changes:
        values = set(words([change.before or {}, change.after or {}]))
        before = change.before or {}
        new = set(words([value for name, value in (change.after or {}).items() if before.get(name) != value]))
        best = max(range(len(calls)), key=lambda n: (len(given[n] & values), len(given[n] & new), n))
        shares[best].append(change)
    return shares


def with_stamps(change: RowChange, arguments: object, world_time: float, since: float) -> RowChange:
    """Marks the columns in which it wrote the time of writing, by the world's clock or the real one."""
    given = set(words(arguments))

    def is_now(value: Cell) -> bool:
        real = is_about(value, since - _SLACK, time.time() + _SLACK)
        return next(words(value)) not in given and (real or is_about(value, world_time - 1, world_time + 1))

    before = change.before or {}
    stamped = (name for name, value in (change.after or {}).items() if before.get(name) != value and is_now(value))
    return change.model_copy(update={"stamped": tuple(stamped)})
