"""The model that TRL is training, through TRL's own generation: transformers, or vLLM with the latest weights."""

import math
from typing import Any

from forkyard.adapters.lockstep import Sampler
from forkyard.core.errors import BadInput
from forkyard.models.codec import Codec, Sample
from forkyard.models.pretrained import context_of
from forkyard.models.settings import CallFormat, ModelSettings
from forkyard.models.token_model import Request, TokenModel


class TrlModel:
    def __init__(self, trainer: Any, max_sequence: int, call_format: CallFormat | None) -> None:
        args = trainer.args
        if trainer.accelerator.num_processes > 1:
            raise BadInput("train in one process: several would take different numbers of turns, and wait for ever")
        self.trainer = trainer
        self.codec = Codec(trainer.processing_class, call_format, variables=args.chat_template_kwargs)
        self.codec.stops |= set(trainer.eos_token_ids)
        self._settings = ModelSettings(name="hf/trained", max_tokens=args.max_completion_length or max_sequence)
        served = args.vllm_max_model_length if args.use_vllm else None
        self._context = min(max_sequence, context_of(trainer.model.config), served or max_sequence)

    def sampling_with(self, sample: Sampler) -> TokenModel:
        return TokenModel(self.codec, sample, self._settings, self._context)

    def generate(self, requests: list[Request]) -> list[Sample]:
        """TRL has no public method that takes ids. This one is what its own loop of tool calls uses."""
        prompts = [request.prompt for request in requests]
        replies, logprobs, candidates = self.trainer._generate_single_turn(prompts, None, {}, 1)
        if candidates is not None:
            raise BadInput("with vLLM, leave out top_k, top_p and min_p: TRL cannot correct for them in a rollout_func")
        samples = []
        for number, (request, reply) in enumerate(zip(requests, replies, strict=True)):
            ids = list(reply[: request.max_tokens])
            ids = ids[: next((place + 1 for place, id in enumerate(ids) if id in request.stops), len(ids))]
            known = logprobs[number][: len(ids)] if logprobs else [None] * len(ids)
            samples.append(Sample(ids, [math.nan if logprob is None else logprob for logprob in known]))
        return samples
