"""Faster linear layers for sampling on an x86 CPU, with the same float32 weights.

torch multiplies by MKL, which lays a weight out anew for every product and leaves out AVX-512 on AMD's processors.
oneDNN, which comes with torch too, takes a copy that was laid out once.
"""

from typing import Any

import torch

PACKED_BYTES = 4 << 30  # of such copies; oneDNN reads any further weights where they lie, a little more slowly
_SMALLEST = 1 << 16  # numbers in a weight, below which a call to oneDNN costs more than it saves
_USUAL_ROWS = 64


class PackedLinear(torch.nn.Linear):
    """Outside inference mode, and under autocast, it is a plain linear layer."""

    copies: bool
    packed: torch.Tensor | None

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not torch.is_inference_mode_enabled() or torch.is_autocast_enabled("cpu") or not input.numel():
            return super().forward(input)
        if self.packed is None:
            weight = self.weight.detach()
            self.packed = torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_ROWS) if self.copies else weight
        product: torch.Tensor = torch.ops.mkldnn._linear_pointwise(input, self.packed, self.bias, "none", [], "")
        return product


def pack_weights(model: Any) -> None:
    """The copies are made at the next pass. Call this again whenever the weights change."""
    if not torch.backends.mkldnn.is_available() or not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return
    total = 0
    for layer in model.modules():
        if type(layer) in (torch.nn.Linear, PackedLinear) and _gains(layer.weight):
            total += layer.weight.nbytes
            layer.__class__ = PackedLinear
            layer.copies = total <= PACKED_BYTES
            layer.packed = None


def _gains(weight: torch.Tensor) -> bool:
    return weight.is_cpu and weight.dtype == torch.float32 and weight.numel() >= _SMALLEST
