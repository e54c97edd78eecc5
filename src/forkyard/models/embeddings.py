"""Texts as vectors of length one, from a local encoder or an embeddings endpoint."""

import asyncio
import math
import os
import re
import threading
from collections.abc import Sequence
from contextlib import AsyncExitStack
from functools import cache
from typing import Annotated, Any

from pydantic import AfterValidator

from forkyard.core.errors import BadInput
from forkyard.models.endpoint import Endpoint, RateLimiter
from forkyard.models.registry import lacking
from forkyard.models.settings import ModelSettings

DEFAULT = "hf/sentence-transformers/all-MiniLM-L6-v2"
Vector = Sequence[float]
_BATCH, _CHARACTERS, _TOKENS, _RETRIES = 32, 4000, 512, 2
_one_at_a_time = threading.Lock()  # a tokenizer cannot be shared by threads


def _known(name: str) -> str:
    if not re.fullmatch(r"(hf|openai)/.+", name):
        raise ValueError(f"{name!r} is not hf/REPO_OR_FOLDER or openai/NAME")
    return name


EmbedderName = Annotated[str, AfterValidator(_known)]


class Embedder(AsyncExitStack):
    """An endpoint's address and key come from the SDK's variables alone, so a bank's file cannot redirect a key."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.settings = ModelSettings(name=name)
        self.known = dict[str, Vector]()
        if self.settings.provider == "hf":
            extra = lacking("local")
            if extra:
                raise BadInput(f"the embedder {name} needs {extra}")
            return
        if not (self.settings.address or os.environ.get("OPENAI_API_KEY")):
            raise BadInput(f"the embedder {name} needs OPENAI_API_KEY, or OPENAI_BASE_URL if its server takes no key")
        from openai import AsyncOpenAI

        self.endpoint = Endpoint(self.settings, RateLimiter(), _RETRIES)
        self.client = AsyncOpenAI(**self.endpoint.client_options())
        self.push_async_callback(self.client.close)

    async def embed(self, texts: Sequence[str]) -> list[Vector]:
        new = [text for text in dict.fromkeys(texts) if text not in self.known]
        for batch in (new[start : start + _BATCH] for start in range(0, len(new), _BATCH)):
            cut = [text[:_CHARACTERS] for text in batch]
            local = self.settings.provider == "hf"
            vectors = await (asyncio.to_thread(_encode, self.settings.name, cut) if local else self._ask(cut))
            self.known.update(zip(batch, vectors, strict=True))
        return [self.known[text] for text in texts]

    async def _ask(self, texts: list[str]) -> list[Vector]:
        async def send() -> list[Vector]:
            reply = await self.client.embeddings.create(model=self.settings.model, input=texts, encoding_format="float")
            by_index = {item.index: _unit(item.embedding) for item in reply.data}
            return [by_index[index] for index in range(len(texts))]

        return await self.endpoint.call(send)


@cache
def _encoder(name: str) -> tuple[Any, Any]:
    from transformers import AutoModel, AutoTokenizer

    from forkyard.models.pretrained import load

    return load(AutoTokenizer, name), load(AutoModel, name).float().eval()


def _encode(name: str, texts: list[str]) -> list[Vector]:
    """The mean of the tokens' states. Each text goes alone, so its vector does not depend on the others."""
    import torch

    with _one_at_a_time:
        tokenizer, network = _encoder(name)
        limit = min(tokenizer.model_max_length, _TOKENS)
        inputs = (tokenizer(text, truncation=True, max_length=limit, return_tensors="pt") for text in texts)
        with torch.inference_mode():
            return [_unit(network(**one).last_hidden_state[0].mean(0).tolist()) for one in inputs]


def _unit(vector: Vector) -> Vector:
    length = math.hypot(*vector) or 1
    return [value / length for value in vector]


def similarity(first: Vector, second: Vector) -> float:
    return sum(a * b for a, b in zip(first, second, strict=True))


def nearest(query: Vector, vectors: Sequence[Vector], top: int) -> list[int]:
    """Their indexes, the nearest first."""
    return sorted(range(len(vectors)), key=lambda index: -similarity(query, vectors[index]))[:top]
