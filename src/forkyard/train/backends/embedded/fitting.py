"""Fitting an update to the device: how large its packs are, and which of them are recomputed."""

import gc
import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, cast

import torch
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from forkyard.models.token_tree import reads_trees
from forkyard.train.data.packing import Pack, largest_pack, packs
from forkyard.train.data.samples import TrainingSample
from forkyard.train.memory.footprint import Footprint

log = logging.getLogger("forkyard")
Figures = dict[str, float]


class PackFitter:
    """It starts from the estimate, and lowers a limit each time that memory runs out."""

    def __init__(self, network: Any, footprint: Footprint) -> None:
        self.network = network
        self.largest = footprint.most_tokens(recompute=True)
        self.plain = footprint.most_plain_tokens()
        self.latest = Pack()
        self.recomputing = False
        for layer in network.modules():  # transformers' own switch needs training mode, which would turn dropout on
            if isinstance(layer, GradientCheckpointingLayer):
                cast(Any, layer).forward = partial(self._forward, layer.forward)

    def run(self, samples: Sequence[TrainingSample], work: Callable[[Iterator[Pack]], Figures]) -> Figures:
        """`work` makes the whole gradient. A backward pass may be cut off half-way, so it then begins again."""
        while True:
            try:
                return work(self._packs(samples))
            except torch.OutOfMemoryError:
                if not self._shrink():
                    raise
            finally:
                self.recomputing = False
            self.network.zero_grad()
            gc.collect()
            torch.cuda.empty_cache()

    def _packs(self, samples: Sequence[TrainingSample]) -> Iterator[Pack]:
        prompt = max((sample.targets[0] for sample in samples), default=0)
        largest = min(self.largest, largest_pack(prompt, is_gpu=self.network.device.type != "cpu"))
        for pack in packs(samples, largest if reads_trees(self.network) else 0):
            self.latest = pack
            self.recomputing = pack.size > self.plain
            yield pack

    def _forward(self, forward: Callable[..., Any], *given: Any, **named: Any) -> Any:
        if self.recomputing and torch.is_grad_enabled():
            return checkpoint(partial(forward, **named), *given, use_reentrant=False)
        return forward(*given, **named)

    def _shrink(self) -> bool:
        size = self.latest.size
        if len(self.latest.samples) > 1:
            self.largest = size // 2
            remedy = f"packs now hold up to {self.largest:,} tokens"
        elif size <= self.plain:
            self.plain = size // 2
            remedy = f"packs of over {self.plain:,} tokens are now recomputed"
        else:
            return False
        log.warning("memory ran out in a pack of %s tokens, so the update starts again: %s", f"{size:,}", remedy)
        return True
