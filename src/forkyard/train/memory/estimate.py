"""A recipe's peak memory on a device and, if that is too much, the settings with which it would fit.

It counts the weights, the optimiser, a stage's reference, an `hf/` teacher, user or judge, the activations of the
largest pack, and the cache. It knows the length of conversations that exist already. For the rest it takes the
longest that `max_steps`, `max_tokens` and `max_sequence` allow, with each result as long as the longest query.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from forkyard.train.memory.device import GB
from forkyard.train.memory.footprint import Footprint
from forkyard.train.memory.workload import Workload
from forkyard.train.recipes.recipe import Lora


class MemoryEstimate(NamedTuple):
    peak: int
    refusal: str | None  # why it does not fit, and what would


def estimate(stages: Mapping[str, tuple[Footprint, Workload]], evaluated: int) -> MemoryEstimate:
    """`evaluated` counts the tokens in play on the held-out tasks."""
    peaks = {name: _peak(footprint, work) for name, (footprint, work) in stages.items()}
    largest = max(peaks, key=peaks.__getitem__)
    footprint = stages[largest][0]
    peak = max(peaks[largest], footprint.sampling(evaluated, trains=False) if evaluated else 0)
    if peaks[largest] <= footprint.device.room:
        return MemoryEstimate(peak, None)
    advice = next(_remedies(list(stages.values())), "Take a smaller model, a larger GPU or a cluster")
    return MemoryEstimate(peak, f"{largest} needs about {peak / GB:.1f} GB, and {footprint.device}. {advice}")


def _peak(footprint: Footprint, work: Workload) -> int:
    """With packs that are cut and recomputed as the trainer would do it."""
    tokens = max(work.longest, min(work.pack, footprint.most_tokens(recompute=True)))
    plain = min(tokens, footprint.most_plain_tokens())
    packs = [(plain, False), *([(tokens, True)] if tokens > plain else [])]
    updating = max(footprint.updating(size, min(size, work.targets), again) for size, again in packs)
    return max(updating, footprint.sampling(work.in_play) if work.in_play else 0)


def _remedies(stages: Sequence[tuple[Footprint, Workload]]) -> Iterator[str]:
    """Those that work, the least drastic first."""
    recipe, room = stages[0][0].recipe, stages[0][0].device.room
    longest = max(work.longest for _, work in stages)
    least = max(work.least for _, work in stages)
    shorter = [1 << bits for bits in range(longest.bit_length(), 0, -1) if least <= 1 << bits < longest]
    for tokens in [longest, *shorter]:
        for lora in dict.fromkeys([recipe.lora, recipe.lora or Lora()]):
            other = recipe.model_copy(update={"lora": lora})
            if all(
                _peak(replace(one, recipe=other), work._replace(longest=min(work.longest, tokens))) <= room
                for one, work in stages
            ):
                changes = ["`lora: {}`"] * (lora != recipe.lora) + [f"`max_sequence: {tokens}`"] * (tokens < longest)
                yield f"It would fit with {' and '.join(changes)}"
