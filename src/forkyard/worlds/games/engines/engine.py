"""What a game must do, and the plain data in which it answers."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol


class GameState(NamedTuple):
    """A game just after its start or a command."""

    text: str
    won: bool = False
    over: bool = False
    rejected: bool = False
    score: str = ""  # in words, for the verdict
    crash: str | None = None


class Catalogue(NamedTuple):
    tasks: Sequence[dict[str, Any]]  # the fields of each GameTask
    version: str  # of whatever holds the rules


class GameEngine(Protocol):
    """Built once from the world's settings, and then copied with its process."""

    def catalogue(self) -> Catalogue: ...

    def start(self, game: str) -> GameState: ...

    def act(self, command: str) -> GameState: ...

    def admissible(self) -> list[str]: ...

    def solve(self) -> list[str] | None:
        """The expert's commands for a game that has just started, which this may use up. None if it has no expert."""
