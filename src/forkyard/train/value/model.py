"""The value model: a language model that has learnt to say whether a finished episode passed."""

import random
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from forkyard import prompts
from forkyard.core.episodes import Episode
from forkyard.core.errors import BadInput, CheckFailed
from forkyard.core.messages import Message
from forkyard.core.records import Versioned
from forkyard.experiment.held_out import HeldOut
from forkyard.files.records import read_record
from forkyard.models.codec import Codec
from forkyard.rollout.export import as_record
from forkyard.rollout.manifest import TaskEntry
from forkyard.rollout.store import read_run
from forkyard.train.data.samples import TrainingSample

FILE = "value.json"
_OBSERVATION = 1200  # characters


class ValueModelCard(Versioned):
    """It lies beside the weights."""

    question: str
    max_sequence: int
    tasks: tuple[TaskEntry, ...] = ()  # those that it was trained on

    def answers(self, codec: Codec, record: str) -> tuple[TrainingSample, TrainingSample]:
        """For `yes` and `no`, to the first token in which they differ. A record that is too long loses its middle."""
        yes, no = (codec.spell_plainly(Message(role="assistant", content=word), ()) for word in ("yes", "no"))
        count = 1 + next(n for n, (one, other) in enumerate(zip(yes, no, strict=False)) if one != other)
        shown, kept = record, len(record)
        while True:
            ids = codec.prompt([Message(role="user", content=f"{shown}\n\n{self.question}")], ()).ids
            if len(ids) + count <= self.max_sequence:
                last = [len(ids) + count - 1]
                return TrainingSample(ids + yes[:count], last, [0.0]), TrainingSample(ids + no[:count], last, [0.0])
            if not kept:
                raise BadInput(f"max_sequence, {self.max_sequence}, leaves no room for an episode")
            kept = int(kept * 0.9 * self.max_sequence / (len(ids) + count))
            shown = f"{record[: kept // 3]}\n[...]\n{record[len(record) - 2 * kept // 3 :]}"


def read_card(folder: Path) -> ValueModelCard:
    path = folder / FILE
    if not path.is_file():
        raise BadInput(f"{folder}: not a value model: there is no {FILE}. A recipe's `value` stage trains one")
    return read_record(path, ValueModelCard, "value model")


def record_of(episode: Episode) -> str:
    """Only what the agent saw and said, so nothing of the verdict."""
    return as_record(episode.messages, _OBSERVATION)


def labelled_episodes(
    runs: Sequence[Path], held: HeldOut, limit: int | None, seed: int, counts: Counter[str]
) -> tuple[list[tuple[str, bool]], list[TaskEntry]]:
    """Each distinct episode with whether it passed, and the tasks that they are of."""
    found: dict[tuple[str, bool], None] = {}  # a set that keeps its order
    tasks = {}
    for run in runs:
        with read_run(run) as store:
            entries = {task.id: task for task in store.manifest.tasks}
            for episode in store.episodes():
                example = record_of(episode), episode.outcome == "pass"
                task = entries[episode.task]
                if held.why(task):
                    counts["left_out_held_out"] += 1
                elif not episode.trainable:
                    counts["left_out_in_error" if episode.error else "left_out_untrusted"] += 1
                elif example in found:
                    counts["left_out_repeated"] += 1
                else:
                    found[example] = None
                    tasks[task.id, task.situation] = task
    shuffled = random.Random(seed).sample(list(found), len(found))
    passes: list[tuple[str, bool]] = [(record, True) for record, passed in shuffled if passed]
    failures = [(record, False) for record, passed in shuffled if not passed]
    if not (passes and failures):
        raise CheckFailed(
            f"a value model needs both passes and failures, and the episodes on training tasks have {len(passes)} "
            f"and {len(failures)}. The earlier stages' work is kept"
        )
    limit = limit or len(found)
    half = limit // 2  # a limit takes from the larger class first
    passes = passes[: max(limit - len(failures), half, 1)]
    failures = failures[: max(limit - len(passes), 1)]
    counts.update(passes=len(passes), failures=len(failures))
    return passes + failures, list(tasks.values())


def new_card(max_sequence: int, tasks: Sequence[TaskEntry]) -> ValueModelCard:
    return ValueModelCard(question=prompts.source("value"), max_sequence=max_sequence, tasks=tuple(tasks))
