"""The records in which a report counts attempts."""

from collections import Counter
from typing import Self

from forkyard.core.episodes import Episode
from forkyard.core.records import Record
from forkyard.core.text import shorten

TOP = 10


class TaskResult(Record):
    id: str
    passed: int
    failed: int
    errors: int
    pending: int  # not played yet
    tags: tuple[str, ...]
    reason: str | None = None  # why its first failed attempt failed
    error: str | None = None
    unsafe: int = 0  # of the failed attempts
    cheats: tuple[str, ...] = ()  # known ways to pass it without doing it

    @classmethod
    def of(cls, task: str, outcomes: Counter[str], k: int, **notes: object) -> Self:
        counts = {"passed": outcomes["pass"], "failed": outcomes["fail"], "errors": outcomes["error"]}
        return cls.model_validate({"id": task, "pending": k - outcomes.total(), "tags": (), **counts, **notes})

    @property
    def graded(self) -> int:
        return self.passed + self.failed

    @property
    def ungraded(self) -> int:
        return self.errors + self.pending

    @property
    def planned(self) -> int:
        return self.passed + self.failed + self.ungraded

    @property
    def rate(self) -> float | None:
        return self.passed / (self.passed + self.failed) if self.passed or self.failed else None

    @property
    def always(self) -> bool:
        return not (self.failed or self.ungraded)


class Tally(Record):
    """Something that happened in several attempts, with one of them to look at."""

    what: str
    attempts: int
    task: str
    detail: str = ""


class AttemptId(Record):
    task: str
    attempt: int

    def __str__(self) -> str:
        return f"{self.task}/{self.attempt}"


class Retry(AttemptId):
    """A try at an attempt that got no score, and was played or graded again."""

    cause: str

    @classmethod
    def of(cls, episode: Episode) -> Self:
        cause = shorten(last_line(episode.error.message), 300) if episode.error else "it was asked for afresh"
        return cls(task=episode.task, attempt=episode.attempt, cause=cause)


def last_line(text: str) -> str:
    """The line of a traceback that names the exception, or a message's first."""
    lines = text.strip().splitlines() or [""]
    frames = [number for number, line in enumerate(lines) if line.startswith("  File ")]
    return next((line for line in lines[frames[-1] if frames else 0 :] if not line.startswith(" ")), lines[-1])
