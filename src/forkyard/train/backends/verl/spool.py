"""What passes between the driver and the agent loops, through a folder that every node sees."""

import json
import uuid
from collections.abc import Iterator
from pathlib import Path

from forkyard.core.episodes import Episode
from forkyard.core.errors import AttemptError
from forkyard.core.records import Record
from forkyard.files.writing import write_text
from forkyard.rollout.manifest import Plan
from forkyard.train.recipes.methods import Grpo
from forkyard.train.rl.rubric import Criterion

ORDER, SPOOL, FAULT = "order.json", "spool", "spool/fault.txt"


class RolloutOrder(Record):
    plan: Plan
    max_sequence: int
    stage: Grpo | None = None  # none in an evaluation
    rubric: tuple[Criterion, ...] = ()


class SpooledEpisode(Record):
    step: int
    group: str
    errors: int  # tries that ended in one
    episode: Episode
    versions: dict[str, int] = {}  # of the weights that sampled it
    taken: bool = True  # into its group
    score: float | None = None  # by the rubric


def hand_in(folder: Path, played: SpooledEpisode) -> None:
    write_text(folder / SPOOL / f"{played.step:08}-{uuid.uuid4().hex}.json", json.dumps(played.model_dump()))


def collect(folder: Path) -> Iterator[SpooledEpisode]:
    """Each file goes once the caller has dealt with it."""
    if (folder / FAULT).exists():
        raise AttemptError(f"a worker cannot play: {(folder / FAULT).read_text(encoding='utf-8')}")
    for file in sorted((folder / SPOOL).glob("[0-9]*.json")):
        yield SpooledEpisode.model_validate(json.loads(file.read_text(encoding="utf-8")))
        file.unlink()
