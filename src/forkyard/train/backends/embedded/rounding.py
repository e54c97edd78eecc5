"""Taking float32 weights to bfloat16 without losing what training taught them.

After the warm start of recipes/orders.yaml, the loss on its six solutions is 0.041. It is 0.070 with the nearest
values, and 0.041 with random rounding (one seed, in float32 on the CPU).
"""

from typing import Any

import torch
import transformers

from forkyard.models.pretrained import load


def rounded(exact: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Training moves most weights by less than half a step of bfloat16, so the nearest value is the untrained one.

    Rounding up with a chance in proportion to the remainder keeps the change on average.
    """
    if exact.dtype == torch.bfloat16:
        return exact
    bits = torch.empty_like(exact, dtype=torch.int32).random_(1 << 16, generator=generator)
    bits += exact.float().view(torch.int32)  # of which a bfloat16 is the upper 16
    return bits.bitwise_and_(-1 << 16).view(torch.float32).bfloat16()


@torch.no_grad()
def round_at_random(network: Any, name: str) -> None:
    """`network` was loaded from `name` in bfloat16."""
    if load(transformers.AutoConfig, name).dtype != torch.float32:
        return
    exact = load(type(network), name, dtype=torch.float32)
    generator = torch.Generator().manual_seed(0)
    for weight, original in zip(network.parameters(), exact.parameters(), strict=True):
        if weight.dtype == torch.bfloat16:
            weight.copy_(rounded(original, generator))
