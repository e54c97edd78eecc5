"""vLLM, SGLang and llama.cpp, by their routes that take and give token ids.

Every sampling setting is sent, since each server has defaults of its own that would bend the distribution.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from openai import AsyncOpenAI

from forkyard.core.text import shorten
from forkyard.models.codec import Sample
from forkyard.models.endpoint import Endpoint
from forkyard.models.token_model import Request


class Dialect(NamedTuple):
    route: str
    ask: Callable[[Request], dict[str, Any]]
    read: Callable[[Any], tuple[Sample, int]]  # and how many tokens the server says that it made


def _sampling(request: Request) -> dict[str, Any]:
    return {"temperature": request.temperature, "top_p": request.top_p, "top_k": request.top_k or -1, "min_p": 0}


def _ask_vllm(request: Request) -> dict[str, Any]:
    return _sampling(request) | {
        "prompt": request.prompt,
        "max_tokens": request.max_tokens,
        "repetition_penalty": 1,
        "stop_token_ids": sorted(request.stops),
        "seed": request.seed,
        "logprobs": 0,
        "return_token_ids": True,
    }


def _read_vllm(body: Any) -> tuple[Sample, int]:
    choice, usage = body["choices"][0], body["usage"]
    if choice["finish_reason"] not in ("stop", "length"):
        raise ValueError(f"the reply was cut off: {choice['finish_reason']}")
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
    sample = Sample(list(choice["token_ids"]), choice["logprobs"]["token_logprobs"], tempered=False, cached=cached)
    return sample, usage["completion_tokens"]


def _ask_sglang(request: Request) -> dict[str, Any]:
    limits = {"max_new_tokens": request.max_tokens, "stop_token_ids": sorted(request.stops), "repetition_penalty": 1}
    return {"input_ids": request.prompt, "sampling_params": _sampling(request) | limits, "return_logprob": True}


def _read_sglang(body: Any) -> tuple[Sample, int]:
    meta = body["meta_info"]
    if meta["finish_reason"]["type"] == "abort":
        raise ValueError(f"the reply was cut off: {meta['finish_reason'].get('message')}")
    scored = meta["output_token_logprobs"]
    sample = Sample([id for _, id, _ in scored], [p for p, _, _ in scored], cached=meta.get("cached_tokens") or 0)
    return sample, meta["completion_tokens"]


def _ask_llamacpp(request: Request) -> dict[str, Any]:
    return _sampling(request) | {
        "prompt": request.prompt,
        "n_predict": request.max_tokens,
        "top_k": request.top_k or 0,
        "samplers": ["temperature", "top_k", "top_p"],  # its own order has the temperature last
        "seed": -1 if request.seed is None else request.seed % (1 << 31),
        "n_probs": 1,
        "return_tokens": True,
    }


def _read_llamacpp(body: Any) -> tuple[Sample, int]:
    if body.get("truncated") and body["stop_type"] != "limit":
        raise ValueError("the server dropped a part of the prompt; give it a larger context")
    logprobs = [entry["logprob"] for entry in body["completion_probabilities"]]
    cached = max(body.get("timings", {}).get("cache_n", 0), 0)
    return Sample(body["tokens"], logprobs, tempered=False, cached=cached), body["tokens_predicted"]


DIALECTS = {
    "vllm": Dialect("/v1/completions", _ask_vllm, _read_vllm),
    "sglang": Dialect("/generate", _ask_sglang, _read_sglang),
    "llamacpp": Dialect("/completion", _ask_llamacpp, _read_llamacpp),
}


class TokenServer:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint, self.dialect = endpoint, DIALECTS[endpoint.settings.provider]
        root = (endpoint.url or "").rstrip("/").removesuffix("/v1")
        options: dict[str, Any] = endpoint.client_options() | {"base_url": root}
        self.client = AsyncOpenAI(**options)

    async def sample(self, request: Request) -> Sample:
        body = self.dialect.ask(request) | self.endpoint.settings.extra_body

        async def send() -> Sample:
            answer = await self.client.post(self.dialect.route, body=body, cast_to=object)
            try:
                sample, made = self.dialect.read(answer)
            except (LookupError, TypeError):
                raise ValueError(f"the reply lacks token ids or log-probabilities: {shorten(str(answer))}") from None
            if len(sample.ids) != made:
                raise ValueError(f"the server made {made} tokens, and gave {len(sample.ids)} ids")
            return sample

        return await self.endpoint.call(send)

    async def score(self, ids: list[int]) -> list[float]:
        """The log-probability of each id but the first. llama.cpp has no route for this."""
        body: dict[str, Any] = {"prompt": ids, "max_tokens": 1, "temperature": 1, "prompt_logprobs": 0}
        if not (vllm := self.endpoint.settings.provider == "vllm"):
            body = {"input_ids": ids, "return_logprob": True, "logprob_start_len": 0}
            body["sampling_params"] = {"max_new_tokens": 0, "temperature": 1}

        async def send() -> list[float]:
            answer: Any = await self.client.post(self.dialect.route, body=body, cast_to=object)
            try:
                if vllm:
                    rows = [
                        {int(id): one["logprob"] for id, one in row.items()}
                        for row in answer["choices"][0]["prompt_logprobs"][1:]
                    ]
                else:
                    rows = [{id: logprob} for logprob, id, _ in answer["meta_info"]["input_token_logprobs"][1:]]
                return [float(row[id]) for id, row in zip(ids[1:], rows, strict=True)]
            except (LookupError, TypeError, ValueError):
                raise ValueError(f"the reply lacks the prompt's log-probabilities: {shorten(str(answer))}") from None

        return await self.endpoint.call(send)

    async def close(self) -> None:
        await self.client.close()
