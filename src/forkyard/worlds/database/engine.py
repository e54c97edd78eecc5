"""The work that a database world does in a worker process."""

import errno
import os
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from forkyard.core.episodes import Check, Observation, RowChange
from forkyard.core.errors import AttemptError, PermanentError, ToolError
from forkyard.core.messages import ToolCall, ToolSpec
from forkyard.core.text import encodable, hide, redact, secret_values, shorten
from forkyard.worlds.database.backend import MAX_OUTPUT, Driver, Result, State
from forkyard.worlds.database.functions import load_tools
from forkyard.worlds.database.toolkit import Database

_FALSE = {"0", "false", "f", "no", "n"}
_EXHAUSTED = {errno.ENOMEM, errno.ENFILE, errno.EMFILE, errno.ENOSPC}


class Engine:
    def __init__(self, tools: Path | None, driver: Callable[[], Driver], now: datetime) -> None:
        self.tools = load_tools(tools) if tools else {}
        self.driver, self.now = driver(), now
        self.secrets = secret_values(os.environ)

    def describe(self, folder: Path) -> tuple[list[ToolSpec], list[Path]]:
        """The tools, and the files in the world's folder that they were loaded from."""
        files = [Path(file) for module in list(sys.modules.values()) if (file := getattr(module, "__file__", None))]
        own = [file for file in files if file.is_relative_to(folder) and "site-packages" not in file.parts]
        return [tool.spec for tool in self.tools.values()], [file for file in own if file.suffix == ".py"]

    def call(self, state: State, call: ToolCall, seed: str) -> Result:
        tool = self.tools[call.name]
        with self.driver.begin(state) as transaction:
            try:
                text = tool.call(Database(transaction, self.now, f"{seed} {call.name}"), tool.arguments(call.arguments))
                if len(text) > MAX_OUTPUT:
                    raise ToolError(f"The result is too large: {len(text):,} characters (limit {MAX_OUTPUT:,}).")
                written = transaction.commit()
            except (Exception, SystemExit) as error:
                if isinstance(error, (ToolError, *self.driver.refusals)):
                    return Result(self._rejection(str(error)))
                cause = f"{type(error).__name__}: {error}"
                if self._is_outage(error):
                    raise AttemptError(f"the tool {call.name} failed with {cause}") from None
                crash = redact("".join(traceback.format_exception(error))[-8000:], os.environ)
                return Result(self._rejection(f"The tool failed with {redact(cause, os.environ)}"), crash=crash)
            changes = tuple(transaction.changes(call.arguments))
        return Result(Observation(text=hide(text, self.secrets)), changes, written=written)

    def changes(self, state: State, arguments: Mapping[str, Any]) -> list[RowChange]:
        return self.driver.changes(state, arguments)

    def setup(self, state: State, sql: str) -> Any:
        with self.driver.begin(state) as transaction:
            try:
                transaction.execute(sql)
                written = transaction.commit()
            except Exception as error:
                raise self._broken("its setup", error) from None
            transaction.changes({})  # so that they do not count as the first call's
        return written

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
        return Observation(text=f"Error: {shorten(hide(encodable(cause), self.secrets), 10_000)}", rejected=True)

    def _broken(self, what: str, error: Exception) -> AttemptError:
        return (AttemptError if self._is_outage(error) else PermanentError)(f"{what} fails: {error}")

    def _is_outage(self, error: BaseException) -> bool:
        exhausted = isinstance(error, MemoryError) or getattr(error, "errno", 0) in _EXHAUSTED
        return exhausted or isinstance(error, AttemptError | ConnectionError) or self.driver.is_outage(error)
