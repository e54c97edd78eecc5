"""A stage's figures, a line for each step, in log.jsonl."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from forkyard.core.errors import BadInput
from forkyard.files.reading import read_text
from forkyard.files.writing import append_text, write_text

FILE = "log.jsonl"
Entry = dict[str, Any]
MAX_RATIO_ERROR = 0.05  # for an unchanged policy; rounding in bfloat16 stays well below it
# The figures that are summed over a stage for its report.
COUNTS = ["attempts", "groups_drawn", "groups_usable", "groups_in_error", "errors_replaced"]
COUNTS += ["out_of_tokens", "replies_cut_short", "prefix_breaks", "supplied", "rubric_failures", "tokens"]
COUNTS += ["sampled_tokens", "forked_attempts", "forked_passes"]


def read_log(folder: Path) -> list[Entry]:
    """Without a last line that is still being written."""
    path = folder / FILE
    lines = read_text(path).split("\n")[:-1] if path.exists() else []
    try:
        return list(map(json.loads, lines))
    except ValueError:
        raise BadInput(f"{path}: a line is not JSON") from None


def write_log(folder: Path, entries: list[Entry]) -> None:
    write_text(folder / FILE, "".join(json.dumps(entry) + "\n" for entry in entries))


def append_log(folder: Path, entry: Entry) -> None:
    append_text(folder / FILE, json.dumps(entry) + "\n")


def not_finite(entries: Iterable[Entry]) -> dict[str, list[int]]:
    """The steps at which each figure was NaN or infinite."""
    steps = defaultdict(list)
    for entry in entries:
        for name, value in entry.items():
            if "step" in entry and isinstance(value, float) and not math.isfinite(value):
                steps[name].append(entry["step"])
    return dict(steps)


def is_of_changing_model(run: Path) -> bool:
    """Whether the run holds a `grpo` stage's own attempts. A `distil` stage's are its teacher's, which is fixed."""
    run = run.absolute()
    return run.name == "rollouts" and run.parent.name.endswith("-grpo") and run.with_name(FILE).exists()


def wrong_ratio(error: float) -> str:
    return (
        f"the first importance ratio is off from 1 by {error:.3f} on average, and at most {MAX_RATIO_ERROR} is "
        "accepted: the sampler and the trainer disagree about the same weights. Try `bf16: false`"
    )
