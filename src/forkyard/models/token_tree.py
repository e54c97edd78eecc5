"""Everything that a model has read, as one tree of tokens: a prefix is computed once, however many requests share it.

A forward pass is a single row of new tokens from many branches, in which each attends only to its ancestors.
"""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import psutil
import torch
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer

from forkyard.models.guesses import guess
from forkyard.models.tree_attention import CPU, GPU, IMPLEMENTATION, KeyValues, Tip, TreePass, joined

CACHE_BYTES = 1 << 30  # of finished branches, on a CPU
KEPT_LOGITS = 512  # tokens whose logits are kept, so that a request a few steps behind another computes nothing
_GUESSED = 64  # rows, up to which a pass is filled with guesses
_RECENT = 1024  # branches that are remembered


@dataclass(eq=False)
class Branch:
    ids: list[int]
    path: list[int] = field(default_factory=list)  # the slots of the ids that have been read
    computed: int = 0  # how many of them were first read for this branch
    images: Sequence[str] = ()
    longest: int = 0  # the most ids that it may come to need logits for
    runs: list[range] = field(default_factory=list)  # the path again, as runs of slots that lie side by side

    def extend(self, slots: range) -> None:
        self.path += slots
        self.runs = joined(self.runs, slots)


def reads_trees(model: Any) -> bool:
    """Sliding windows, recurrent state and ALiBi all depend on where a token stands in its row."""
    if getattr(model, "vision", None):  # and two images have the same ids
        return False
    config = model.config
    plain = all(type(layer) is DynamicLayer for layer in DynamicCache(config=config).layers)
    replaceable = config._attn_implementation in ("sdpa", IMPLEMENTATION) and model._can_set_attn_implementation()
    biased = getattr(config, "alibi", False) or config.model_type == "doge"  # which makes its mask from its values
    return plain and replaceable and not biased


def common_length(first: Sequence[int], second: Sequence[int]) -> int:
    """How many ids both start with."""
    unequal = (n for n, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(unequal, min(len(first), len(second)))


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
        depth = len(branch.path)
        columns = slots.searchsorted(branch.path)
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
        model.set_attn_implementation(IMPLEMENTATION)
        self.model = model
        self.tuning = CPU if model.device.type == "cpu" else GPU
        self.stored = KeyValues()
        self.slots: dict[tuple[int, int], int] = {}  # by the parent's slot and the token
        self.room: dict[int, int] = {}  # how many slots after this one are kept free for its branch to grow into
        self.guesses: dict[int, int] = {}  # the last pass's guessed tokens, by slot
        self.logits: OrderedDict[int, torch.Tensor] = OrderedDict()
        self.recent: OrderedDict[Branch, None] = OrderedDict()
        self.limit = 0  # slots, past which finished branches are dropped
        self.capacity = 0  # tokens of live branches; it is known after the first pass
        self.budget = 0  # slots, up to which nothing is dropped

    def next_logits(self, branches: Sequence[Branch]) -> dict[Branch, torch.Tensor]:
        """For those of the branches that one pass, or none, brings to their last token."""
        branches = self._admitted(branches)
        for branch in branches:
            self.recent[branch] = None
            self.recent.move_to_end(branch)
            self._follow(branch)
        ready = self._ready(branches)
        if not ready:
            self._read(branches)
            ready = self._ready(branches)
            self._trim(branches)
        return ready

    def _admitted(self, branches: Sequence[Branch]) -> Sequence[Branch]:
        """Those that have started, and others in their order of arrival while there is memory for them."""
        started = [branch for branch in branches if branch.path]
        if len(started) == len(branches) or self._fit(branches):
            return branches
        one_more = [*started, next(branch for branch in branches if not branch.path)]
        return one_more if not started or self._fit(one_more) else started

    def _fit(self, branches: Sequence[Branch]) -> bool:
        tokens = sum(len(branch.ids) for branch in branches)
        if tokens <= self.capacity:
            return True
        neighbours = pairwise(sorted(branch.ids for branch in branches))
        return tokens - sum(common_length(*pair) for pair in neighbours) <= self.capacity

    def _ready(self, branches: Sequence[Branch]) -> dict[Branch, torch.Tensor]:
        return {b: self.logits[b.path[-1]] for b in branches if len(b.path) == len(b.ids) and b.path[-1] in self.logits}

    def _follow(self, branch: Branch) -> None:
        for token in branch.ids[len(branch.path) :]:
            slot = self.slots.get((branch.path[-1] if branch.path else -1, token))
            if slot is None:
                return
            self.guesses.pop(slot, None)
            branch.extend(range(slot, slot + 1))

    def _read(self, branches: Sequence[Branch]) -> None:
        """One pass: a token for every branch that is replying, and a part of the prompts that are waiting."""
        self._drop_guesses()
        tips: list[Tip] = []
        rows: dict[int, int] = {}  # by slot
        ids: list[int] = []
        positions: list[int] = []
        for branch in branches:
            self._follow(branch)
            past, depth = branch.runs, len(branch.path)
            unread = len(branch.ids) - depth
            if unread > 1 and len(rows) - len(tips) >= self.tuning.prompts:
                continue
            if unread:
                tokens, slots = self._grow(branch, _GUESSED // len(branches) - 1)
            elif branch.path[-1] not in rows:  # a known token is read again for its logits
                tokens = branch.ids[-1:]
                slots = past[-1][-1:]
                past = [*past[:-1], past[-1][:-1]]
                depth = depth - 1
            else:
                continue
            tips.append(Tip(range(len(rows), len(rows) + len(slots)), slots, past))
            rows.update(zip(slots, tips[-1].rows, strict=True))
            ids += tokens
            positions += range(depth, depth + len(slots))
        ends = {branch.path[-1] for branch in branches if len(branch.path) == len(branch.ids)}
        wanted = [slot for slot in rows if slot in ends or slot in self.guesses]
        device = self.model.device
        output = self.model(
            input_ids=torch.tensor([ids], device=device),
            position_ids=torch.tensor([positions], device=device),
            attention_mask=TreePass(self.stored, tips, self.tuning, device).as_mask(),
            use_cache=False,
            logits_to_keep=torch.tensor([rows[slot] for slot in wanted], dtype=torch.long, device=device),
        )
        self.logits.update(zip(wanted, output.logits[0], strict=True))

    def _grow(self, branch: Branch, guesses: int) -> tuple[list[int], range]:
        """Add the branch's next tokens to the tree, and up to so many guesses after its last."""
        tokens = branch.ids[len(branch.path) :][: self.tuning.chunk]
        known = len(tokens)
        parent = branch.path[-1] if branch.path else -1
        if len(branch.path) + known == len(branch.ids):
            tokens += guess(branch.ids, min(guesses, branch.longest - len(branch.ids)))
        slots = self._slots_after(branch, len(tokens))
        for slot, token in zip(slots, tokens, strict=True):
            self.slots[parent, token] = slot
            parent = slot
        self.guesses.update(zip(slots[known:], tokens[known:], strict=True))
        branch.computed += known
        branch.extend(slots[:known])
        return tokens, slots

    def _slots_after(self, branch: Branch, count: int) -> range:
        """Straight after the branch's last, if there is room. A branch that outgrows its room gets a larger one."""
        last = branch.path[-1] if branch.path else -1
        own = len(branch.runs[-1]) if last in self.room else 0
        start = last + 1
        room = self.room.pop(last, 0)
        if room < count:
            if start + room != self.stored.size:
                start = self.stored.size
            room = count + _spare(own)
            self.stored.size = start + room
        self.room[start + count - 1] = room - count
        return range(start, start + count)

    def _drop_guesses(self) -> None:
        """Those that no branch has followed become room again, from the last to the first."""
        while self.guesses:
            slot, token = self.guesses.popitem()
            del self.slots[slot - 1, token]
            self.logits.pop(slot, None)
            self.room[slot - 1] = self.room.pop(slot) + 1

    def _trim(self, branches: Sequence[Branch]) -> None:
        while len(self.logits) > KEPT_LOGITS:
            self.logits.popitem(last=False)
        while len(self.recent) > _RECENT:
            self.recent.popitem(last=False)
        if not self.capacity:
            free, slot = _free_bytes(self.model.device), self.stored.slot_bytes()
            self.capacity = max(free // 2 // slot, 1)
            self.budget = cache_bytes(free, self.tuning is GPU) // slot
        if self.stored.size > max(self.budget, self.limit):
            self._compact(branches, self.budget // 2)
            self.limit = self.stored.size + max(self.budget, self.stored.size) // 4  # live branches may outgrow it

    def _compact(self, live: Sequence[Branch], finished_slots: int) -> None:
        """Keep the live branches, and the latest finished ones that fit. Each one's own slots are put side by side."""
        places = np.full(self.stored.size, -1)
        size = 0
        kept: list[Branch] = []
        self.room, self.guesses = {}, {}
        for branch in dict.fromkeys([*live, *reversed(self.recent)]):
            path = np.array(branch.path, dtype=np.int64)
            own = path[places[path] < 0]
            alive = len(kept) < len(live)
            if not alive:
                if finished_slots <= 0:
                    break
                finished_slots -= len(own)
            places[own] = np.arange(size, size + len(own))
            size += len(own)
            if alive and len(own):
                self.room[size - 1] = _spare(len(own))
                size += _spare(len(own))
            branch.path = places[path].tolist()
            branch.runs = _runs(places[path])
            kept.append(branch)
        old = np.flatnonzero(places >= 0)
        device = self.model.device
        self.stored.move(torch.from_numpy(old).to(device), torch.from_numpy(places[old]).to(device), size)
        new = {-1: -1} | dict(zip(old.tolist(), places[old].tolist(), strict=True))
        self.slots = {(new[parent], token): new[slot] for (parent, token), slot in self.slots.items() if slot in new}
        self.logits = OrderedDict((new[slot], logits) for slot, logits in self.logits.items() if slot in new)
        self.recent = OrderedDict.fromkeys(reversed(kept))


def cache_bytes(free: int, is_gpu: bool) -> int:
    """A GPU's memory has no other use while it samples."""
    return free * 2 // 5 if is_gpu else CACHE_BYTES


def _free_bytes(device: torch.device) -> int:
    if device.type == "cpu":
        return int(psutil.virtual_memory().available)
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + unused


def _spare(own: int) -> int:
    """Slots to keep free after a run of so many, since a conversation that has been long is likely to go on."""
    return min(max(2 * own, 96), 768)


def _runs(slots: np.ndarray) -> list[range]:
    breaks = np.flatnonzero(np.diff(slots) != 1) + 1
    return [range(run[0], run[-1] + 1) for run in np.split(slots, breaks) if len(run)]
