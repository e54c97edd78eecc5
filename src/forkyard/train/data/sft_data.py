"""The files in which a supervised stage leaves what it learnt from, and how much was left out."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from forkyard.core.errors import BadInput
from forkyard.files.reading import read_text
from forkyard.files.writing import write_text
from forkyard.rollout.export import to_chat
from forkyard.train.data.demonstrations import Demonstrations

DATA = "data.jsonl"
COUNTS = "counts.json"


def write_examples(folder: Path, examples: Iterable[Mapping[str, object]], counts: Mapping[str, int]) -> None:
    write_text(folder / DATA, "".join(json.dumps(example) + "\n" for example in examples))
    write_text(folder / COUNTS, json.dumps(counts))


def write_demonstrations(folder: Path, found: Demonstrations) -> None:
    """In the form that `sft` reads."""
    chats = ({"task": one.task} | to_chat(one.messages, one.tools, one.taught) for one in found.conversations)
    counts = {"conversations": len(found.conversations), "from_failures": found.from_failures}
    counts |= {f"left_out_{why}": number for why, number in found.left_out.items()}
    write_examples(folder, chats, counts)


def read_counts(folder: Path) -> dict[str, int]:
    try:
        return dict(json.loads(read_text(folder / COUNTS)))
    except (BadInput, ValueError, TypeError):  # a GRPO stage has none
        return {}
