"""Samples as trees of tokens, so that what they share is computed once, forward and backward."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint

from forkyard.models.token_tree import Branch, common_length, image_inputs, reads_trees, tree_inputs
from forkyard.train.data.samples import TrainingSample

# Attention within a pack is dense, so its cost grows with the square of the size.
COMFORTABLE = 1024  # tokens, past which a pack takes only samples that share its last sample's whole prompt
LARGEST = 16_384  # and past which it takes none
_ROWS = 1024  # of logits, that are held in float32 at a time


@dataclass
class Pack:
    samples: list[TrainingSample] = field(default_factory=list)
    tips: list[tuple[Branch, int]] = field(default_factory=list)
    size: int = 0

    def add(self, sample: TrainingSample, shared: int) -> None:
        """`shared` counts the ids that it has in common with the last sample."""
        # The last target is predicted and never read, but every image needs its ids.
        ids = sample.ids[: -1 if sample.images else sample.targets[-1]]
        path = self.tips[-1][0].path[: min(shared, len(ids))] if self.tips else []
        new = len(ids) - len(path)
        self.tips.append((Branch(ids, [*path, *range(self.size, self.size + new)], images=sample.images), new))
        self.samples.append(sample)
        self.size += new

    def logprobs(self, network: Any, temperature: float = 1.0) -> torch.Tensor:
        """Of every sample's targets, in order."""
        pairs = [
            (branch.path[position - 1], sample.ids[position])
            for sample, (branch, _) in zip(self.samples, self.tips, strict=True)
            for position in sample.targets
        ]
        slots, ids = torch.tensor(pairs, device=network.device).T
        wanted, rows = slots.unique(return_inverse=True)
        if len(self.tips) > 1:
            inputs = tree_inputs(network, self.tips, range(self.size))
        else:
            inputs = {"input_ids": torch.tensor([self.tips[0][0].ids], device=network.device)}
            inputs |= image_inputs(network, self.tips[0][0])
        logits = network(**inputs, use_cache=False, logits_to_keep=wanted).logits[0]
        found = torch.empty(len(pairs), device=network.device)
        for number, part in enumerate(logits.split(_ROWS)):
            here = rows // _ROWS == number
            found[here] = checkpoint(_chosen, part, rows[here] % _ROWS, ids[here], temperature, use_reentrant=False)
        return found


def _chosen(logits: torch.Tensor, rows: torch.Tensor, ids: torch.Tensor, temperature: float) -> torch.Tensor:
    return (logits.float() / temperature).log_softmax(1)[rows, ids]


def packs(samples: Sequence[TrainingSample], network: Any) -> Iterator[Pack]:
    """In sorted order, a sample shares most with the one before it."""
    pack = Pack()
    trees = reads_trees(network)
    for sample in sorted(samples, key=lambda sample: sample.ids):
        shared = common_length(sample.ids, pack.tips[-1][0].ids) if pack.tips else 0
        limit = LARGEST if shared >= sample.targets[0] else COMFORTABLE
        if pack.samples and (not trees or pack.size + len(sample.ids) - shared > limit):
            yield pack
            pack = Pack()
        pack.add(sample, shared)
    if pack.samples:
        yield pack
