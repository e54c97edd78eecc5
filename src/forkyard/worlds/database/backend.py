"""What a kind of database must do: make copies in the runner, and read and write them in a worker."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any, NamedTuple, Protocol

from forkyard.core.episodes import Observation
from forkyard.core.rows import Changes, RowChange
from forkyard.worlds.database.tables import TableSchema

State = Any  # one private copy, as plain data that can go to any worker: pages, a path or an address
Parameters = Mapping[str, Any] | Sequence[Any]
MAX_OUTPUT = 1_000_000  # characters in a tool's result
MAX_ROWS = 1_000_000
TOO_MANY_ROWS = f"The query returned more rows than the limit of {MAX_ROWS:,}."
NOT_ALLOWED = "Not allowed: a call is one transaction, and cannot end it, change the schema or reach another database."


class CallResult(NamedTuple):
    observation: Observation
    changes: Changes = ()
    crash: str | None = None
    written: Any = None  # for Backend.after
    left_state: bool = False  # in the memory of the tools' modules


class Transaction(Protocol):
    """Rolled back unless it is committed."""

    def execute(self, sql: str, parameters: Parameters = ()) -> list[dict[str, Any]]: ...

    def commit(self) -> Any:
        """Returns what `Backend.after` needs."""

    def changes(self, arguments: Mapping[str, Any]) -> Sequence[RowChange]:
        """The rows that were committed, by a call with these arguments."""


class Driver(Protocol):
    """The worker's side."""

    def is_refusal(self, error: BaseException) -> bool:
        """Whether it is the database's way of saying no, such as a broken constraint."""

    def is_outage(self, error: BaseException) -> bool: ...

    def begin(self, state: State, read_only: bool = False, seed: str = "") -> AbstractContextManager[Transaction]: ...

    def seed(self, state: State, seed: str) -> None:
        """Fix what the database itself draws for other connections."""

    def read_tables(self, state: State) -> dict[str, TableSchema]: ...

    def changes(self, state: State, arguments: Mapping[str, Any]) -> list[RowChange]:
        """The rows that another process has committed since this was last asked."""


class Backend(Protocol):
    """The runner's side."""

    tables: dict[str, TableSchema]
    digest: str
    base: State
    descriptors: Sequence[int]  # that the workers must inherit
    immutable: bool  # a write makes a new state, so a copy costs nothing and needs no cleaning up
    driver: Callable[[], Driver]  # it is pickled, and called in each worker

    def clone(self, state: State, in_use: bool = False) -> AbstractAsyncContextManager[State]:
        """`in_use` says that a server has the database open."""

    def for_others(self, state: State) -> AbstractAsyncContextManager[State]:
        """A state that has a `url`: this one, or a copy of it."""

    def use_real_clock(self) -> None: ...

    def after(self, state: State, written: Any) -> State: ...

    def url(self, state: State) -> str: ...
