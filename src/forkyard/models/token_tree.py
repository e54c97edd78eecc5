"""Everything that a model has read, as one tree of tokens: a prefix is computed once, however many requests share it.

A forward pass is a single row of new tokens from many branches, in which each attends only to its ancestors.
"""

from collections import OrderedDict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer

CACHE_BYTES = 1 << 30
_LOGITS = 512  # tokens whose logits are kept, so that a request a few steps behind another computes nothing
_CHUNK = 1024  # new tokens of one request in a pass
_AREA = 1 << 19  # new tokens times visible ones, past which a pass takes no more requests


@dataclass(eq=False)
class Branch:
    ids: list[int]
    path: list[int] = field(default_factory=list)  # the slots of the ids that have been read
    computed: int = 0  # how many of them were first read for this branch
    images: Sequence[str] = ()


def reads_trees(model: Any) -> bool:
    """Sliding windows, recurrent state and ALiBi all depend on where a token stands in its row."""
    if getattr(model, "vision", None):  # and two images have the same ids
        return False
    config = model.config
    plain = all(type(layer) is DynamicLayer for layer in DynamicCache(config=config).layers)
    return plain and config._attn_implementation == "sdpa" and not getattr(config, "alibi", False)


def image_inputs(model: Any, branch: Branch) -> dict[str, torch.Tensor]:
    found = model.vision.tensors(branch.ids, branch.images) if branch.images else {}
    return {name: t.to(model.device, model.dtype if t.is_floating_point() else None) for name, t in found.items()}


def tree_inputs(model: Any, tips: Sequence[tuple[Branch, int]], visible: Sequence[int]) -> dict[str, torch.Tensor]:
    """The model's arguments for the last `count` slots of each branch's path. `visible` is sorted."""
    slots = np.asarray(visible)
    allowed = np.zeros((sum(count for _, count in tips), len(slots)), dtype=bool)
    ids: list[int] = []
    positions: list[int] = []
    for branch, count in tips:
        depth, columns = len(branch.path), slots.searchsorted(branch.path)
        allowed[len(ids) : len(ids) + count, columns] = np.tri(count, depth, depth - count, dtype=bool)
        ids += branch.ids[depth - count : depth]
        positions += range(depth - count, depth)
    mask = torch.zeros(allowed.shape, dtype=model.dtype, device=model.device)
    return {
        "input_ids": torch.tensor([ids], device=model.device),
        "position_ids": torch.tensor([positions], device=model.device),
        "attention_mask": mask.masked_fill_(torch.from_numpy(~allowed).to(model.device), -torch.inf)[None, None],
    }


class TokenTree:
    def __init__(self, model: Any) -> None:
        self.model = model
        self.slots: dict[tuple[int, int], int] = {}  # by the parent's slot and the token
        self.free: list[int] = []
        self.logits: OrderedDict[int, torch.Tensor] = OrderedDict()
        self.recent: deque[list[int]] = deque(maxlen=1024)
        self.limit = 0
        self.cache = DynamicCache(config=model.config)
        self.layers = [_Layer() for _ in self.cache.layers]
        self.cache.layers = list(self.layers)

    def next_logits(self, branches: Sequence[Branch]) -> dict[Branch, torch.Tensor]:
        """For those of the branches that one pass, or none, brings to their last token."""
        for branch in branches:
            if not branch.path:
                self.recent.append(branch.path)
            self._follow(branch)
        if not (ready := self._ready(branches)):
            self._read(branches)
            ready = self._ready(branches)
            self._trim(branches)
        return ready

    def _ready(self, branches: Sequence[Branch]) -> dict[Branch, torch.Tensor]:
        return {b: self.logits[b.path[-1]] for b in branches if len(b.path) == len(b.ids) and b.path[-1] in self.logits}

    def _follow(self, branch: Branch) -> None:
        for token in branch.ids[len(branch.path) :]:
            if (slot := self.slots.get((branch.path[-1] if branch.path else -1, token))) is None:
                return
            branch.path.append(slot)

    def _read(self, branches: Sequence[Branch]) -> None:
        tips: list[tuple[Branch, int]] = []
        rows: dict[int, int] = {}  # by slot
        visible: set[int] = set()
        for branch in sorted(branches, key=lambda branch: len(branch.path) - len(branch.ids)):
            self._follow(branch)
            path, new = branch.path, branch.ids[len(branch.path) :][:_CHUNK]
            unseen = set(path) - visible
            if not new and path[-1] in rows:
                continue
            if tips and (len(rows) + len(new)) * (len(visible) + len(unseen) + len(new)) > _AREA:
                continue
            for token in new:
                slot = self.free.pop() if self.free else len(self.slots)
                self.slots[path[-1] if path else -1, token] = slot
                path.append(slot)
            branch.computed += len(new)
            tips.append((branch, count := len(new) or 1))  # a known token is read again for its logits
            rows |= {slot: row for row, slot in enumerate(path[-count:], len(rows))}
            visible.update(path)
        wanted = list({b.path[-1] for b in branches if len(b.path) == len(b.ids)} & rows.keys())
        device, columns = self.model.device, sorted(visible)
        written, read = torch.tensor(list(rows), device=device), torch.tensor(columns, device=device)
        for layer in self.layers:
            layer.written, layer.read, layer.size = written, read, columns[-1] + 1
        keep = torch.tensor([rows[slot] for slot in wanted], dtype=torch.long, device=device)
        inputs = tree_inputs(self.model, tips, columns)
        logits = self.model(**inputs, cache=self.cache, use_cache=True, logits_to_keep=keep).logits[0]
        self.logits.update(zip(wanted, logits, strict=True))

    def _trim(self, branches: Sequence[Branch]) -> None:
        """Keep the live branches, and the latest finished ones that fit in half of the budget."""
        while len(self.logits) > _LOGITS:
            self.logits.popitem(last=False)
        budget = CACHE_BYTES // sum(buffer[:, :, 0].nbytes for layer in self.layers for buffer in layer.buffers)
        if len(self.slots) <= max(budget, self.limit):
            return
        paths = [branch.path for branch in branches]
        kept = set().union(*paths)
        while self.recent and len(kept) < budget / 2:
            paths.append(self.recent.pop())
            kept.update(paths[-1])
        self.recent.clear()
        self.recent.extend(reversed(paths))
        self.free += [slot for slot in self.slots.values() if slot not in kept]
        self.slots = {key: slot for key, slot in self.slots.items() if slot in kept}
        self.logits = OrderedDict((slot, logits) for slot, logits in self.logits.items() if slot in kept)
        self.limit = len(kept) * 5 // 4  # live branches may outgrow the budget


class _Layer(DynamicLayer):
    """Keys and values by slot. A pass writes its new ones, and gets those that any of its tokens may see."""

    written: torch.Tensor
    read: torch.Tensor
    size: int

    def __init__(self) -> None:
        DynamicLayer.__init__(self)
        self.buffers: list[torch.Tensor] = []

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        self.buffers = self.buffers or [key_states[:, :, :0], value_states[:, :, :0]]
        if (short := self.size - self.buffers[0].shape[2]) > 0:
            self.buffers = [torch.nn.functional.pad(b, (0, 0, 0, short + self.size // 4 + 256)) for b in self.buffers]
        keys, values = self.buffers
        keys.index_copy_(2, self.written, key_states)
        values.index_copy_(2, self.written, value_states)
        return keys.index_select(2, self.read), values.index_select(2, self.read)
