"""Where an imported run departs from its recordings."""

from collections.abc import Iterator, Sequence
from os.path import commonprefix

from pydantic import BaseModel

from forkyard.core.episodes import Episode, Outcome
from forkyard.core.records import Record
from forkyard.core.text import shorten
from forkyard.scores.totals import AttemptId


class VerdictMismatch(AttemptId):
    place: str
    reward: float
    outcome: Outcome
    cause: str  # of a failure


class DifferentResult(AttemptId):
    """Both results start just before they differ, and are cut short."""

    place: str
    step: int
    tool: str
    recorded: str
    replayed: str


class ImportSummary(Record):
    rewarded: int  # graded attempts that have a recorded reward
    verdicts: tuple[VerdictMismatch, ...]
    results: tuple[DifferentResult, ...]


class ImportTotals(BaseModel):
    """Of one task."""

    rewarded: int = 0
    verdicts: list[VerdictMismatch] = []
    results: list[DifferentResult] = []

    def add(self, episode: Episode) -> None:
        imported = episode.imported
        if imported is None:
            return
        self.results += _different_results(episode)
        if imported.reward is not None and episode.verdict:
            self.rewarded += 1
            if contradicts_reward(episode):
                self.verdicts.append(
                    VerdictMismatch(
                        task=episode.task,
                        attempt=episode.attempt,
                        place=imported.place,
                        reward=imported.reward,
                        outcome=episode.outcome,
                        cause=episode.cause,
                    )
                )


def import_summary(tasks: Sequence[ImportTotals]) -> ImportSummary:
    return ImportSummary(
        rewarded=sum(task.rewarded for task in tasks),
        verdicts=tuple(one for task in tasks for one in task.verdicts),
        results=tuple(one for task in tasks for one in task.results),
    )


def contradicts_reward(episode: Episode) -> bool:
    """A reward of 1 is a pass, with the tolerance that tau-bench and tau2 allow."""
    reward = episode.imported.reward if episode.imported else None
    return reward is not None and episode.verdict is not None and episode.verdict.failed == (reward >= 1 - 1e-6)


def _different_results(episode: Episode) -> Iterator[DifferentResult]:
    assert episode.imported
    for one in episode.imported.mismatches:
        recorded, replayed = excerpts(one.recorded, one.replayed)
        yield DifferentResult(
            task=episode.task,
            attempt=episode.attempt,
            place=episode.imported.place,
            step=episode.steps[one.step].turn,
            tool=one.tool,
            recorded=recorded,
            replayed=replayed,
        )


def excerpts(*texts: str) -> list[str]:
    """Of texts that differ, from just before they do."""
    alike = len(commonprefix(texts))  # noqa: RUF071
    return [shorten(text if alike < 60 else f"...{text[alike - 40 :]}", 120) for text in texts]
