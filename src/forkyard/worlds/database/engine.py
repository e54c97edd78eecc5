"""The work that a database world does in a worker process."""

import errno
import os
import sys
import sysconfig
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from datetime import datetime
from pathlib import Path
from types import ModuleType
from typing import Any

import apsw

from forkyard.core.episodes import Check, Observation
from forkyard.core.errors import AttemptError, BadInput, LimitReached, PermanentError, ToolError, Unreachable
from forkyard.core.messages import ToolCall, ToolSpec
from forkyard.core.rows import RowChange, compact
from forkyard.core.text import encodable, hide, hide_addresses, redact, secret_values, shorten
from forkyard.worlds.database.backend import MAX_OUTPUT, CallResult, Driver, State
from forkyard.worlds.database.functions import load_tools
from forkyard.worlds.database.inside import chance, connections, installing
from forkyard.worlds.database.module_state import watch
from forkyard.worlds.database.preload import libraries
from forkyard.worlds.database.tables import TableSchema
from forkyard.worlds.database.toolkit import Database
from forkyard.worlds.sources import comes_with_forkyard, is_installed

_FALSE = {"0", "false", "f", "no", "n"}
_EXHAUSTED = {errno.ENOMEM, errno.ENFILE, errno.EMFILE, errno.ENOSPC}


class DatabaseEngine:
    def __init__(self, tools: Path | None, driver: Callable[[], Driver], now: datetime, address: str) -> None:
        """With the `address` of a copy, this process is that attempt's own."""
        self.driver = driver()
        self.now = now
        self.secrets = secret_values(os.environ)
        if address:
            installing.enter(address)
        before = set(sys.modules)
        try:
            self.tools = load_tools(tools) if tools else {}
        except connections.NoCopy as error:
            raise BadInput(f"{tools}: {error}") from None
        self.modules = [module for name, module in sys.modules.items() if name not in before and is_own(module)]
        self.unchanged = watch([] if address else self.modules)

    def describe(self) -> tuple[list[ToolSpec], list[Path], list[str]]:
        """The tools, the user's files that they were loaded from, and the libraries that they use."""
        files = [Path(module.__file__ or "").resolve() for module in self.modules]
        return [tool.spec for tool in self.tools.values()], files, libraries()

    def call(self, state: State, call: ToolCall, seed: str) -> CallResult:
        known = len(sys.modules)
        result = self._call(state, call, seed)
        late = len(sys.modules) > known and any(map(is_own, list(sys.modules.values())[known:]))
        return result._replace(left_state=True) if late or not self.unchanged() else result

    def _call(self, state: State, call: ToolCall, seed: str) -> CallResult:
        tool = self.tools[call.name]
        chance.set_seed(seed)
        with self.driver.begin(state, seed=seed) if tool.takes_given else nullcontext() as transaction:
            try:
                database = Database(transaction, self.now, seed) if transaction else None
                text = tool.call(database, tool.arguments(call.arguments))
                if len(text) > MAX_OUTPUT:
                    raise ToolError(f"The result is too large: {len(text):,} characters (limit {MAX_OUTPUT:,}).")
                written = transaction.commit() if transaction else None
            except connections.NoCopy as error:
                raise PermanentError(f"in the tool {call.name}, {error}") from None
            except (Exception, SystemExit) as error:
                return self._failed(call, error)
            changes = compact(transaction.changes(call.arguments)) if transaction else ()
        return CallResult(Observation(text=self._hidden(text)), changes, written=written)

    def _failed(self, call: ToolCall, error: BaseException) -> CallResult:
        chain = [error, error.__cause__] if error.__cause__ else [error]  # an ORM wraps its driver's errors
        if isinstance(error, ToolError) or any(map(self.driver.is_refusal, chain)):
            return CallResult(self._rejection(str(error)))
        cause = f"{type(error).__name__}: {error}"
        if any(map(_is_exhaustion, chain)):
            raise LimitReached(f"the tool {call.name} failed with {cause}") from None
        if isinstance(error, ConnectionError):
            raise Unreachable(f"the tool {call.name} failed with {cause}") from None
        if isinstance(error, AttemptError) or any(map(self.driver.is_outage, chain)):
            raise AttemptError(f"the tool {call.name} failed with {cause}") from None
        crash = redact("".join(traceback.format_exception(error))[-8000:], os.environ)
        return CallResult(self._rejection(f"The tool failed with {redact(cause, os.environ)}"), crash=crash)

    def seed(self, state: State, seed: str) -> None:
        self.driver.seed(state, seed)

    def read_tables(self, state: State) -> dict[str, TableSchema]:
        return self.driver.read_tables(state)

    def changes(self, state: State, arguments: Mapping[str, Any]) -> list[RowChange]:
        return self.driver.changes(state, arguments)

    def setup(self, state: State, sql: str) -> Any:
        seed = f"setup {sql}"
        chance.set_seed(seed)
        with self.driver.begin(state, seed=seed) as transaction:
            try:
                transaction.execute(sql)
                written = transaction.commit()
            except Exception as error:
                raise self._broken("its setup", error) from None
            transaction.changes({})  # so that they do not count as the first call's
        return written

    def result(self, state: State, sql: str) -> CallResult:
        chance.set_seed(f"result {sql}")
        with self.driver.begin(state, seed=f"result {sql}") as transaction:
            try:
                transaction.execute(sql)
                written = transaction.commit()
            except Exception as error:
                raise self._broken("its result", error) from None
            return CallResult(Observation(), compact(transaction.changes({})), written=written)

    def expect(self, state: State, queries: Sequence[str]) -> list[Check]:
        """A query holds if it returns rows, and the first value of each is neither null, zero nor a word for false."""
        checks = []
        with self.driver.begin(state, read_only=True) as transaction:
            for query in queries:
                try:
                    values = [next(iter(row.values())) for row in transaction.execute(query)]
                except Exception as error:
                    raise self._broken(f"the expect query `{shorten(query)}`", error) from None
                passed = bool(values) and all(value and str(value).lower() not in _FALSE for value in values)
                checks.append(Check(kind="expect", subject=query, passed=passed))
        return checks

    def _rejection(self, cause: str) -> Observation:
        return Observation(text=f"Error: {shorten(self._hidden(encodable(cause)), 10_000)}", rejected=True)

    def _hidden(self, text: str) -> str:
        return hide_addresses(hide(text, self.secrets)) if connections.copy else hide(text, self.secrets)

    def _broken(self, what: str, error: Exception) -> AttemptError:
        if _is_exhaustion(error) or isinstance(error, AttemptError | ConnectionError) or self.driver.is_outage(error):
            return AttemptError(f"{what} fails: {error}")
        return PermanentError(f"{what} fails: {error}")


def _is_exhaustion(error: BaseException) -> bool:
    """Of memory, descriptors or disk, as Python, SQLite and PostgreSQL report it."""
    return (
        isinstance(error, MemoryError | apsw.NoMemError | apsw.FullError)
        or getattr(error, "errno", 0) in _EXHAUSTED
        or getattr(error, "sqlite_errorname", "") in ("SQLITE_FULL", "SQLITE_NOMEM")
        or getattr(error, "sqlstate", None) in ("53100", "53200", "53400")
    )


def is_own(module: ModuleType | None) -> bool:
    """Whether it is the user's, not an installed package's or Python's."""
    file = getattr(module, "__file__", None) or ""
    if not file.endswith(".py") or comes_with_forkyard(getattr(module, "__name__", "")):
        return False
    return not is_installed(file) and not file.startswith(sysconfig.get_path("stdlib"))
