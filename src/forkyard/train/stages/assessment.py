"""What a finished stage did, and what it gained on the held-out tasks."""

from collections import Counter
from pathlib import Path

from forkyard.core.records import Record
from forkyard.scores.comparison import Pairing, compare
from forkyard.scores.reliability import report
from forkyard.train.rl.divergence import Divergence
from forkyard.train.setup import EVALUATION, START
from forkyard.train.value.rerank import Reranking

FILE = "result.json"


class StageResult(Record):
    name: str
    model: str
    steps: int
    stopped: str | None  # why it ended before its last step
    learnt: bool  # that was because it reached its `until`
    counts: dict[str, int]
    gain: Pairing | None  # over the model that the stage started from
    divergence: Divergence | None = None  # from its teacher
    reranking: Reranking | None = None  # by a value model, of the latest model's held-out attempts
    not_finite: dict[str, list[int]] = {}  # the steps at which each figure was NaN or infinite


def held_out_counts(before: Path, after: Path) -> Counter[str]:
    """What a limit on tokens cut short. The starting model has no stage, so the first one counts its attempts too."""
    folders = [before, after] if before.name == START else [after]
    counts = Counter[str]()
    for folder in folders:
        played = report(folder / EVALUATION)
        counts["held_out_replies_cut_short"] += played.truncated
        counts["held_out_out_of_tokens"] += played.ended_by.get("context", 0)
    return counts


def gain(before: Path, after: Path) -> Pairing | None:
    """Between the held-out runs in two stages' folders. None if either has no verdict."""
    runs = [before / EVALUATION, after / EVALUATION]
    if any(report(run).pass_at_1 is None for run in runs):
        return None
    return compare(*runs).comparisons[0]
