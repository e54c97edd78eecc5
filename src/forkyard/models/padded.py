"""Plain batched decoding, for the models that cannot read a tree of tokens."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import DynamicCache

from forkyard.models.token_tree import Branch, image_inputs

MAX_ROWS = 32


class PaddedBatch:
    """A batch is padded on the left, and decodes until all its rows have finished. A vision model takes one row."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.rows: list[Branch] = []

    def next_logits(self, branches: Sequence[Branch]) -> dict[Branch, torch.Tensor]:
        inputs = [row.ids[-1:] for row in self.rows]
        more = {}
        sees = getattr(self.model, "vision", None)
        if not any(row in branches for row in self.rows):
            self.rows, self.cache = list(branches[: 1 if sees else MAX_ROWS]), DynamicCache(config=self.model.config)
            self.mask = torch.zeros(len(self.rows), 0, dtype=torch.bool)
            inputs = [row.ids for row in self.rows]
            more = image_inputs(self.model, self.rows[0])
        width = max(map(len, inputs))
        device = self.model.device
        padding = torch.tensor([[width - len(ids)] for ids in inputs])
        self.mask = torch.cat([self.mask, torch.arange(width) >= padding], dim=1)
        if not sees:  # which has no padding, and may number the positions in an image its own way
            more["position_ids"] = (self.mask.cumsum(1) - 1).clamp(min=0)[:, -width:].to(device)
        output = self.model(
            input_ids=torch.tensor([[0] * (width - len(ids)) + ids for ids in inputs], device=device),
            attention_mask=self.mask.to(device),
            cache=self.cache,
            use_cache=True,
            logits_to_keep=1,
            **more,
        )
        for row in self.rows:
            row.computed = len(row.ids)
        rows = zip(self.rows, output.logits[:, -1], strict=True)
        return {row: logits for row, logits in rows if row in branches}
