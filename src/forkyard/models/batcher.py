"""Sampling for many concurrent requests from one local model, on a thread of its own.

A shared prefix is computed once, except in models with sliding-window or recurrent layers. Batching changes a sample
only through rounding.
"""

import asyncio
import queue
import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from forkyard.core.errors import AttemptError
from forkyard.models.codec import Sample
from forkyard.models.packed_weights import pack_weights
from forkyard.models.padded import PaddedBatch
from forkyard.models.token_model import Request
from forkyard.models.token_tree import Branch, TokenTree, reads_trees

MAX_BATCH = 128
_CPU_ROWS = 8  # of logits that are drawn from at once; more would not stay in the processor's cache
_STRETCH = 256  # tokens of the vocabulary


@dataclass
class _Job:
    request: Request
    generator: torch.Generator  # its own, so that a sample does not depend on who shares the batch
    logprobs: list[float] = field(default_factory=list)
    cached: int = 0
    done: Future[Sample] = field(default_factory=Future)


class Batcher:
    """Requests join and leave the batch between tokens."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.in_use = threading.Lock()
        self.most = MAX_BATCH  # requests that are read together; lower after memory has run out, until all are done
        self.forget()
        self.waiting: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self.closed = False
        self.thread = threading.Thread(target=self._serve, name="forkyard-batcher", daemon=True)
        self.thread.start()

    async def sample(self, request: Request) -> Sample:
        seed = secrets.randbits(63) if request.seed is None else request.seed
        job = _Job(request, torch.Generator().manual_seed(seed))
        self.waiting.put(job)
        return await asyncio.wrap_future(job.done)

    def forget(self) -> None:
        """Drop what was computed with the weights as they were. Every request must have finished or been cancelled."""
        with self.in_use:
            pack_weights(self.model)
            self.reader = TokenTree(self.model) if reads_trees(self.model) else PaddedBatch(self.model)

    def close(self) -> None:
        self.closed = True
        self.waiting.put(None)
        self.thread.join()

    @torch.inference_mode()
    def _serve(self) -> None:
        active: dict[Branch, _Job] = {}
        while not self.closed:
            self.most = self.most if active else MAX_BATCH
            active |= {_branch(job.request): job for job in self._admit(len(active))}
            try:
                with self.in_use:
                    active = {branch: job for branch, job in active.items() if not job.done.cancelled()}
                    if active:
                        self._decode(active)
            except Exception as error:
                self.forget()
                active = self._after(error, active)

    def _after(self, error: Exception, active: dict[Branch, _Job]) -> dict[Branch, _Job]:
        """Those that go on. For a lack of memory a request fails only if it was being read alone."""
        failed = list(active)
        if isinstance(error, torch.OutOfMemoryError):
            read = failed[: self.most]
            failed = read if len(read) == 1 else []
            self.most = max(len(read) // 2, 1)
        for branch in failed:
            with suppress(InvalidStateError):
                active.pop(branch).done.set_exception(AttemptError(f"the local model failed: {error!r}"))
        return {replace(branch, path=[], runs=[]): job for branch, job in active.items()}

    def _decode(self, active: dict[Branch, _Job]) -> None:
        """One more token for each branch that a pass makes ready. Those that have finished are removed."""
        ready = self.reader.next_logits(list(active)[: self.most])
        alike = defaultdict[object, list[Branch]](list)
        for branch in ready:
            request = active[branch].request
            alike[request.temperature, request.top_k, request.top_p].append(branch)
        rows = _CPU_ROWS if self.model.device.type == "cpu" else MAX_BATCH
        parts = [group[start : start + rows] for group in alike.values() for start in range(0, len(group), rows)]
        for branches in parts:
            jobs = [active[branch] for branch in branches]
            logits = torch.stack([ready[branch] for branch in branches])
            drawn = _draw(logits, jobs[0].request, [job.generator for job in jobs])
            for branch, job, (token, logprob) in zip(branches, jobs, drawn, strict=True):
                if _advance(job, branch, token, logprob):
                    del active[branch]

    def _admit(self, busy: int) -> list[_Job]:
        new = []
        if not busy:
            new.append(self.waiting.get())
            time.sleep(0.02)  # attempts that start together arrive a moment apart
        while busy + len(new) < MAX_BATCH and not self.waiting.empty():
            new.append(self.waiting.get())
        return [job for job in new if job]


def _branch(request: Request) -> Branch:
    return Branch(list(request.prompt), images=request.images, longest=len(request.prompt) + request.max_tokens - 1)


def _advance(job: _Job, branch: Branch, token: int, logprob: float) -> bool:
    """Append one token, and say whether it was the last."""
    request = job.request
    if not job.logprobs:
        job.cached = len(request.prompt) - branch.computed
    branch.ids.append(token)
    job.logprobs.append(logprob)
    if token not in request.stops and len(job.logprobs) < request.max_tokens:
        return False
    with suppress(InvalidStateError):
        job.done.set_result(Sample(branch.ids[len(request.prompt) :], job.logprobs, cached=job.cached))
    return True


def _draw(logits: torch.Tensor, request: Request, generators: Sequence[torch.Generator]) -> list[tuple[int, float]]:
    """A token for each row, with its log-probability after temperature and before top-k and top-p."""
    logprobs = (logits.float() / (request.temperature or 1)).log_softmax(1)
    if logprobs[:, 0].isnan().any():  # on a GPU, a token out of range would break every later call
        raise ArithmeticError("its logits are not finite")
    if request.temperature == 0:
        tokens = logprobs.argmax(1, keepdim=True)
    else:
        shares = torch.stack([torch.rand(1, generator=generator, dtype=torch.float64) for generator in generators])
        tokens = _token_at(shares.to(logits.device), _likeliest(logprobs.exp(), request))
    return list(zip(tokens[:, 0].tolist(), logprobs.gather(1, tokens)[:, 0].tolist(), strict=True))


def _likeliest(weights: torch.Tensor, request: Request) -> torch.Tensor:
    """The probabilities, with zero for the tokens that top-k and top-p leave out."""
    vocabulary = weights.shape[1]
    if request.top_k:
        ranked, order = weights.topk(min(request.top_k, vocabulary))
        total = ranked.sum(1, keepdim=True)
    elif request.top_p < 1:  # the tokens below this floor are together too rare to be kept, so they need no sorting
        ranked, order = weights.topk(int((weights >= (1 - request.top_p) / vocabulary / 2).sum(1).max()))
        total = weights.sum(1, keepdim=True)
    else:
        return weights
    kept = ranked.cumsum(1) - ranked < request.top_p * total
    return torch.zeros_like(weights).scatter_(1, order, ranked * kept)


def _token_at(shares: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """Where each row's running sum passes its share of the total: first the stretch of tokens, and then the token."""
    missing = -weights.shape[1] % _STRETCH
    if missing:
        weights = torch.nn.functional.pad(weights, (0, missing))
    stretches = weights.unflatten(1, (-1, _STRETCH))
    stretch, rest = _place_at(shares, stretches.sum(2))
    place, _ = _place_at(rest, stretches.take_along_dim(stretch[:, :, None], 1)[:, 0])
    return stretch * _STRETCH + place


def _place_at(shares: torch.Tensor, weights: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The place in each row at which its share falls, and how far into that place's weight, from 0 to below 1."""
    ends = weights.cumsum(1, dtype=torch.float64)
    points = shares * ends[:, -1:]
    places = torch.searchsorted(ends, points, right=True)
    return places, (1 - (ends.gather(1, places) - points) / weights.gather(1, places)).clamp(0, 1 - 1e-12)
