"""Attention for one pass over a tree of tokens, whose keys and values are stored by slot.

A pass is cut into blocks, each some of its rows and the slots that they see, so that no row pays for the context of
another. On a CPU, a long run of slots is a block of its own: it is read where it lies, once for all the rows that share
it, and each row's parts are then merged. The rest is copied out and masked, for a group of rows at a time.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch.nn.functional import pad, scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

IMPLEMENTATION = "sdpa_tree"  # as `sdpa`, unless the model is given a `TreePass` for its mask


class Tuning(NamedTuple):
    chunk: int  # prompt tokens of one request in a pass
    prompts: int  # and of all requests, past which a pass takes no more
    long_run: float  # slots in a row that make a block of their own
    area: int  # rows times slots, past which a masked block takes no more requests


CPU = Tuning(chunk=256, prompts=512, long_run=32, area=1 << 11)
GPU = Tuning(chunk=1024, prompts=2048, long_run=float("inf"), area=1 << 21)  # to start a kernel costs more than a copy


@dataclass(eq=False)
class Tip:
    """The tokens that a pass reads for one branch."""

    rows: range  # in the pass
    slots: range  # to which they are written; each token sees those up to its own
    past: list[range]  # the slots that they all see


@dataclass
class _Block:
    rows: list[int]
    slots: slice | torch.Tensor
    hidden: torch.Tensor | None = None  # by row and slot
    masks: dict[tuple[int, torch.dtype], torch.Tensor] = field(default_factory=dict)

    def mask(self, repeats: int, dtype: torch.dtype) -> torch.Tensor | None:
        if self.hidden is None:
            return None
        if (repeats, dtype) not in self.masks:
            mask = torch.zeros_like(self.hidden, dtype=dtype).masked_fill_(self.hidden, -torch.inf)
            self.masks[repeats, dtype] = mask.repeat_interleave(repeats, 0)[None, None]
        return self.masks[repeats, dtype]

    def read(self, stored: torch.Tensor) -> torch.Tensor:
        return stored[:, :, self.slots] if isinstance(self.slots, slice) else stored.index_select(2, self.slots)


class KeyValues:
    """Each layer's keys and values, by head and slot."""

    def __init__(self) -> None:
        self.layers: list[list[torch.Tensor]] = []
        self.size = 0  # slots that have been given out

    def slot_bytes(self) -> int:
        return sum(stored[:, :, 0].nbytes for layer in self.layers for stored in layer)

    def write(self, number: int, slots: torch.Tensor, states: list[torch.Tensor]) -> list[torch.Tensor]:
        if number == len(self.layers):
            self.layers.append([new[:, :, :0] for new in states])
        layer = self.layers[number]
        for place, new in enumerate(states):
            held = layer[place].shape[2]
            if held < self.size:
                larger = self._room_for(new)
                larger[:, :, :held] = layer[place]
                layer[place] = larger
            layer[place].index_copy_(2, slots, new)
        return layer

    def move(self, old: torch.Tensor, new: torch.Tensor, size: int) -> None:
        """Keep only the `old` slots, in their `new` places."""
        self.size = size
        for layer in self.layers:
            layer[:] = [self._room_for(stored).index_copy_(2, new, stored.index_select(2, old)) for stored in layer]

    def _room_for(self, like: torch.Tensor) -> torch.Tensor:
        return like.new_empty(1, like.shape[1], self.size * 5 // 4 + 1024, like.shape[3])


class TreePass:
    def __init__(self, stored: KeyValues, tips: Sequence[Tip], tuning: Tuning, device: torch.device) -> None:
        self.stored, self.layer = stored, 0
        self.blocks = list(_blocks(tips, tuning, device))
        self.written = torch.tensor([slot for tip in tips for slot in tip.slots], device=device)
        rows = [row for block in self.blocks for row in block.rows]
        self.rows = None if rows == list(range(len(self.written))) else torch.tensor(rows, device=device)

    def as_mask(self) -> torch.Tensor:
        """An empty mask that carries the pass, since a mask is the one argument that every model hands to attention."""
        mask: Any = torch.empty(1, 1, len(self.written), 0, device=self.written.device)
        mask.tree_pass = self
        return cast(torch.Tensor, mask)

    def attend(self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float | None) -> torch.Tensor:
        """For the next layer. The arguments are [1, head, row, width], and the result is [1, row, head, width]."""
        count = query.shape[2]
        width = value.shape[3]
        heads = key.shape[1]
        scale = scale or query.shape[3] ** -0.5
        repeats = query.shape[1] // heads
        query, key, value = _alike(query, key, value)
        keys, values = self.stored.write(self.layer, self.written, [key, value])
        self.layer += 1
        # The query heads that share a key head become further rows of it, so that its keys are read once.
        query = query.unflatten(1, (heads, repeats)).transpose(2, 3)
        query = query if self.rows is None else query.index_select(2, self.rows)
        queries = query.flatten(2, 3).split([len(block.rows) * repeats for block in self.blocks], 2)
        # Only the CPU's kernel also tells each row's total weight, which merging needs.
        kernel: Any = scaled_dot_product_attention if self.rows is None else _attention_and_weight
        parts = [
            kernel(part, block.read(keys), block.read(values), attn_mask=block.mask(repeats, key.dtype), scale=scale)
            for part, block in zip(queries, self.blocks, strict=True)
        ]
        if self.rows is None:
            output: torch.Tensor = torch.cat([part[0].transpose(0, 1) for part in parts]).unflatten(0, (count, repeats))
        else:
            output = _merge(parts, self.rows, count)
        return output[..., :width].transpose(1, 2).reshape(1, count, -1, width).contiguous()


_attention_and_weight = torch._scaled_dot_product_flash_attention_for_cpu


def _alike(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> list[torch.Tensor]:
    """The kernel wants one type and one width. Autocast mixes types, and latent attention has narrower values."""
    width = max(key.shape[3], value.shape[3])
    states = [query.to(value.dtype), key.to(value.dtype), value]
    return [one if one.shape[3] == width else pad(one, (0, width - one.shape[3])) for one in states]


def _merge(parts: Sequence[tuple[torch.Tensor, torch.Tensor]], rows: torch.Tensor, count: int) -> torch.Tensor:
    """Each row's mean of its parts, which come with the logarithms of their weights."""
    outputs: torch.Tensor = torch.cat([output[0].transpose(0, 1) for output, _ in parts]).unflatten(0, (len(rows), -1))
    logs = torch.cat([log[0].T for _, log in parts]).view(len(rows), -1)
    largest = logs.new_full((count, logs.shape[1]), -torch.inf)
    largest.scatter_reduce_(0, rows[:, None].expand_as(logs), logs, "amax")
    weights = (logs - largest.index_select(0, rows)).exp_()
    weights /= torch.zeros_like(largest).index_add_(0, rows, weights).index_select(0, rows)
    weighted = outputs * weights.view(*outputs.shape[:3], 1)
    return weighted.new_zeros(count, *outputs.shape[1:]).index_add_(0, rows, weighted).to(outputs.dtype)


def _blocks(tips: Sequence[Tip], tuning: Tuning, device: torch.device) -> Iterator[_Block]:
    short: dict[Tip, list[range]] = {tip: [] for tip in tips}
    for run, readers in _readers(tips).items():
        if len(run) >= tuning.long_run:
            yield _Block([row for tip in readers for row in tip.rows], slice(run.start, run.stop))
        else:
            for tip in readers:
                short[tip].append(run)
    group: dict[Tip, list[range]] = {}
    seen: set[range] = set()
    rows = 0
    for tip, runs in short.items():
        if not runs and len(tip.rows) == 1:
            continue
        slots = sum(map(len, seen.union(runs))) + rows + len(tip.rows)
        if group and (rows + len(tip.rows)) * slots > tuning.area:
            yield _masked(group, device)
            group, seen, rows = {}, set(), 0
        group[tip] = runs
        seen.update(runs)
        rows += len(tip.rows)
    if group:
        yield _masked(group, device)


def _readers(tips: Sequence[Tip]) -> dict[range, list[Tip]]:
    """The runs of slots that need no mask, cut wherever their readers change. A lone token's own slot is among them."""
    whole = {tip: joined(tip.past, tip.slots) if len(tip.rows) == 1 else tip.past for tip in tips}
    edges = sorted({edge for runs in whole.values() for run in runs for edge in (run.start, run.stop)})
    pieces = [range(*ends) for ends in pairwise(edges)]
    place = {edge: number for number, edge in enumerate(edges)}
    readers = defaultdict(list)
    for tip, runs in whole.items():
        for run in runs:
            for piece in pieces[place[run.start] : place[run.stop]]:
                readers[piece].append(tip)
    return readers


def joined(runs: list[range], more: range) -> list[range]:
    if runs and runs[-1].stop == more.start:
        return [*runs[:-1], range(runs[-1].start, more.stop)]
    return [*runs, more]


def _masked(group: dict[Tip, list[range]], device: torch.device) -> _Block:
    prompts = [tip.slots for tip in group if len(tip.rows) > 1]
    columns, width = {}, 0
    for run in dict.fromkeys([run for runs in group.values() for run in runs] + prompts):
        columns[run] = slice(width, width + len(run))
        width += len(run)
    hidden = []
    for tip, runs in group.items():
        hidden.append(np.ones((len(tip.rows), width), dtype=bool))
        for run in runs:
            hidden[-1][:, columns[run]] = False
        if len(tip.rows) > 1:
            hidden[-1][:, columns[tip.slots]] = ~np.tri(len(tip.rows), dtype=bool)
    slots = np.concatenate([np.arange(run.start, run.stop) for run in columns])
    rows = [row for tip in group for row in tip.rows]
    return _Block(rows, torch.from_numpy(slots).to(device), torch.from_numpy(np.concatenate(hidden)).to(device))


def _attention(module: Any, query: Any, key: Any, value: Any, attention_mask: Any, **options: Any) -> tuple[Any, None]:
    tree_pass = getattr(attention_mask, "tree_pass", None)
    if tree_pass:
        return tree_pass.attend(query, key, value, options.get("scaling")), None
    return sdpa_attention_forward(module, query, key, value, attention_mask, **options)


AttentionInterface.register(IMPLEMENTATION, _attention)
AttentionMaskInterface.register(IMPLEMENTATION, sdpa_mask)
