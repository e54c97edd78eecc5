"""vLLM, SGLang and llama.cpp, by their routes that take and give token ids.

Every sampling setting is sent, since each server has defaults of its own that would bend the distribution.
"""

import asyncio
from collections.abc import Callable
from typing import Any, NamedTuple

from openai import APIStatusError, AsyncOpenAI

from forkyard.core.errors import PermanentError
from forkyard.core.text import shorten
from forkyard.models.codec import Sample
from forkyard.models.endpoint import Endpoint
from forkyard.models.token_model import TEMPLATE_VARIABLES, Request

_NO_PENALTIES = {"repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}


class ServerReply(NamedTuple):
    sample: Sample
    made: int  # how many tokens the server says that it made
    read: int | None  # and how many of the prompt's it read


class ServerDialect(NamedTuple):
    route: str
    ask: Callable[[Request], dict[str, Any]]
    read: Callable[[Any], ServerReply]
    contexts: dict[str, Callable[[Any], Any]]  # routes that tell the longest sequence, and where in their answers


def _sampling(request: Request) -> dict[str, Any]:
    return {"temperature": request.temperature, "top_p": request.top_p, "top_k": request.top_k or -1, "min_p": 0}


def _ask_vllm(request: Request) -> dict[str, Any]:
    return _sampling(request) | {
        "prompt": request.prompt,
        "max_tokens": request.max_tokens,
        **_NO_PENALTIES,
        "stop_token_ids": sorted(request.stops),
        "seed": request.seed,
        "logprobs": 0,
        "return_token_ids": True,
    }


def _read_vllm(body: Any) -> ServerReply:
    choice = body["choices"][0]
    usage = body["usage"]
    if choice["finish_reason"] not in ("stop", "length"):
        raise ValueError(f"the reply was cut off: {choice['finish_reason']}")
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
    sample = Sample(list(choice["token_ids"]), choice["logprobs"]["token_logprobs"], tempered=False, cached=cached)
    return ServerReply(sample, usage["completion_tokens"], usage.get("prompt_tokens"))


def _ask_sglang(request: Request) -> dict[str, Any]:
    sampling = _sampling(request) | _NO_PENALTIES
    sampling |= {"max_new_tokens": request.max_tokens, "stop_token_ids": sorted(request.stops)}
    if request.seed is not None:
        sampling["sampling_seed"] = request.seed % (1 << 63)
    return {"input_ids": request.prompt, "sampling_params": sampling, "return_logprob": True}


def _read_sglang(body: Any) -> ServerReply:
    meta = body["meta_info"]
    if meta["finish_reason"]["type"] == "abort":
        raise ValueError(f"the reply was cut off: {meta['finish_reason'].get('message')}")
    scored = meta["output_token_logprobs"]
    sample = Sample([id for _, id, _ in scored], [p for p, _, _ in scored], cached=meta.get("cached_tokens") or 0)
    return ServerReply(sample, meta["completion_tokens"], meta.get("prompt_tokens"))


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


def _read_llamacpp(body: Any) -> ServerReply:
    if body.get("truncated") and body["stop_type"] != "limit":
        raise ValueError("the server dropped a part of the prompt; give it a larger context")
    logprobs = [entry["logprob"] for entry in body["completion_probabilities"]]
    cached = max(body.get("timings", {}).get("cache_n", 0), 0)
    sample = Sample(body["tokens"], logprobs, tempered=False, cached=cached)
    return ServerReply(sample, body["tokens_predicted"], body.get("tokens_evaluated"))


_LISTED = {"/v1/models": lambda body: body["data"][0]["max_model_len"]}
# SGLang holds less than it lists when its cache is small, and keeps a few tokens for itself.
_SGLANG = {"/server_info": lambda body: body["max_req_input_len"], **_LISTED}
_LLAMACPP = {"/props": lambda body: body["default_generation_settings"]["n_ctx"]}
DIALECTS = {
    "vllm": ServerDialect("/v1/completions", _ask_vllm, _read_vllm, _LISTED),
    "sglang": ServerDialect("/generate", _ask_sglang, _read_sglang, _SGLANG),
    "llamacpp": ServerDialect("/completion", _ask_llamacpp, _read_llamacpp, _LLAMACPP),
}


class TokenServer:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.dialect = DIALECTS[endpoint.settings.provider]
        root = (endpoint.url or "").rstrip("/").removesuffix("/v1")
        options: dict[str, Any] = endpoint.client_options() | {"base_url": root}
        self.client = AsyncOpenAI(**options)
        self._asking = asyncio.Lock()
        self._asked = False
        self._context: int | None = None

    async def context(self) -> int | None:
        """The longest sequence that the server takes, if it tells. It is asked once."""
        async with self._asking:
            if not self._asked:
                self._context = await self.endpoint.call(self._ask_context)
                self._asked = True
        return self._context

    async def _ask_context(self) -> int | None:
        for route, find in self.dialect.contexts.items():
            try:
                length = find(await self.client.get(route, cast_to=object))
            except APIStatusError as error:
                if error.status_code not in (401, 403, 404, 405, 501):  # a gateway may not pass this route on
                    raise
            except (LookupError, TypeError):
                continue
            else:
                if isinstance(length, int) and length > 0:
                    return length
        return None

    async def sample(self, request: Request) -> Sample:
        settings = self.endpoint.settings
        body = self.dialect.ask(request)
        for key, value in settings.extra_body.items():
            if key != TEMPLATE_VARIABLES:
                body[key] = body[key] | value if isinstance(body.get(key), dict) and isinstance(value, dict) else value

        async def send() -> ServerReply:
            reply = await self.client.post(self.dialect.route, body=body, cast_to=object)
            try:
                answer = self.dialect.read(reply)
            except (LookupError, TypeError):
                raise ValueError(f"the reply lacks token ids or log-probabilities: {shorten(str(reply))}") from None
            if len(answer.sample.ids) != answer.made:
                raise ValueError(f"the server made {answer.made} tokens, and gave {len(answer.sample.ids)} ids")
            return answer

        sample, _, read = await self.endpoint.call(send)
        if read and read < len(request.prompt):
            raise PermanentError(
                f"{settings.name} read only {read} of the prompt's {len(request.prompt)} tokens; "
                "give its server a larger context, or switch off its truncation"
            )
        # llama.cpp takes no stop tokens, and goes on past one that is not on its own list.
        end = next((place + 1 for place, id in enumerate(sample.ids) if id in request.stops), None)
        return sample._replace(ids=sample.ids[:end], logprobs=sample.logprobs[:end])

    async def score(self, ids: list[int]) -> list[float]:
        """The log-probability of each id but the first. llama.cpp has no route for this."""
        body: dict[str, Any] = {"prompt": ids, "max_tokens": 1, "temperature": 1, "prompt_logprobs": 0}
        vllm = self.endpoint.settings.provider == "vllm"
        if not vllm:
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
