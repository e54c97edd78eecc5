"""Fitting an update to the device: how large its packs are, and which of them are recomputed."""

import gc
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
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
        self.plain = 0 if footprint.recipe.recompute else footprint.most_tokens(recompute=False)  # not recomputed
        self.latest = Pack()
        self.layers = [one for one in network.modules() if isinstance(one, GradientCheckpointingLayer)]
        if network.supports_gradient_checkpointing:
            network.activation_checkpointing_enable()
            network.disable_input_require_grads()

    def run(self, samples: Sequence[TrainingSample], work: Callable[[Iterator[Pack]], Figures]) -> Figures:
        """`work` makes the whole gradient. A backward pass may be cut off half-way, so it then begins again."""
        while True:
            try:
                return work(self._packs(samples))
            except torch.OutOfMemoryError:
                if not self._shrink():
                    raise
            finally:
                self._recompute(False)
            self.network.zero_grad()
            gc.collect()
            torch.cuda.empty_cache()

    def _packs(self, samples: Sequence[TrainingSample]) -> Iterator[Pack]:
        prompt = max((sample.targets[0] for sample in samples), default=0)
        largest = min(self.largest, largest_pack(prompt, is_gpu=self.network.device.type != "cpu"))
        for pack in packs(samples, largest if reads_trees(self.network) else 0):
            self.latest = pack
            self._recompute(pack.size > self.plain)
            yield pack

    def _recompute(self, wanted: bool) -> None:
        for layer in self.layers:  # it recomputes only in training mode; dropout is in its parts, which stay off
            layer.training = wanted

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
