"""Samples as trees of tokens, so that what they share is computed once, forward and backward.

On a CPU a pack holds the prompt and as much again, and at least 1,024 tokens more. A larger group takes several
packs.

A pack has up to 16,384 tokens. Vision models and those with sliding-window or recurrent layers share no prefix.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint

from forkyard.models.token_tree import Branch, common_length, image_inputs, tree_inputs
from forkyard.train.data.samples import TrainingSample

# Attention within a pack is dense, so its cost grows with the square of the size.
COMFORTABLE = 1024  # tokens, past which a pack takes only samples that share its last sample's whole prompt
LARGEST = 16_384  # and past which it takes none
LOGIT_ROWS = 1024  # that are held at a time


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
        inputs["logits_to_keep"] = wanted
        if len(wanted) <= LOGIT_ROWS:
            return _chosen(network(**inputs, use_cache=False).logits[0], rows, ids, temperature)
        found = torch.empty(len(pairs), device=network.device)
        for number, states in enumerate(_last_states(network, inputs).split(LOGIT_ROWS, 1)):
            here = rows // LOGIT_ROWS == number
            arguments = network, states, rows[here] % LOGIT_ROWS, ids[here], temperature
            found[here] = checkpoint(_chosen_after, *arguments, use_reentrant=False)
        return found


def _last_states(network: Any, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
    """What the model's head would read."""
    seen: list[torch.Tensor] = []

    def keep(states: torch.Tensor) -> torch.Tensor:
        seen.append(states)
        return states[:, :1]

    _logits(network, inputs, keep)
    return seen[0]


def _chosen_after(
    network: Any, states: torch.Tensor, rows: torch.Tensor, ids: torch.Tensor, temperature: float
) -> torch.Tensor:
    """Some models scale or cap what their head gives, so it runs within a pass of the model, over one token."""
    return _chosen(_logits(network, {"input_ids": ids[None, :1]}, lambda _: states), rows, ids, temperature)


def _logits(network: Any, inputs: dict[str, torch.Tensor], before_head: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    with network.get_output_embeddings().register_forward_pre_hook(lambda _, given: before_head(given[0])):
        return network(**inputs, use_cache=False).logits[0]


def _chosen(logits: torch.Tensor, rows: torch.Tensor, ids: torch.Tensor, temperature: float) -> torch.Tensor:
    return (logits.float() / temperature).log_softmax(1)[rows, ids]


def largest_pack(prompt: int, is_gpu: bool) -> int:
    """A CPU gains little from a pack in which the shared prompt is the smaller part."""
    return LARGEST if is_gpu else min(prompt + max(prompt, COMFORTABLE), LARGEST)


def packs(samples: Sequence[TrainingSample], largest: int) -> Iterator[Pack]:
    """In sorted order, a sample shares most with the one before it. One that is over `largest` is a pack alone."""
    pack = Pack()
    for sample in sorted(samples, key=lambda sample: sample.ids):
        shared = common_length(sample.ids, pack.tips[-1][0].ids) if pack.tips else 0
        limit = largest if shared >= sample.targets[0] else min(COMFORTABLE, largest)
        if pack.samples and pack.size + len(sample.ids) - shared > limit:
            yield pack
            pack = Pack()
        pack.add(sample, shared)
    if pack.samples:
        yield pack
