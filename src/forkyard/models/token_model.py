"""A model that is spoken to in token ids, wherever it runs."""

import logging
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from forkyard.core.errors import AttemptError, ContextOverflow
from forkyard.core.messages import Completion, Message, ToolSpec, Usage
from forkyard.models.codec import Codec, Sample
from forkyard.models.settings import ModelSettings

log = logging.getLogger("forkyard")
DEFAULT_MAX_TOKENS = 1024
THINKING_MAX_TOKENS = 16384
TEMPLATE_VARIABLES = "chat_template_kwargs"  # the key in `extra_body`, as vLLM and SGLang name it


class Request(NamedTuple):
    prompt: list[int]
    max_tokens: int
    temperature: float
    top_p: float
    top_k: int | None
    stops: Collection[int]
    seed: int | None
    images: tuple[str, ...] = ()


@dataclass
class TokenModel:
    codec: Codec
    sample: Callable[[Request], Awaitable[Sample]]
    settings: ModelSettings
    context: int  # the longest sequence, its last reply included
    served_context: Callable[[], Awaitable[int | None]] | None = None  # a server's word, which counts instead
    warned: bool = False

    async def complete(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec] = (), seed: int | None = None
    ) -> Completion:
        settings = self.settings
        prompt = self.codec.prompt(messages, tools)
        if not (self.codec.vision or self.warned) and any(message.images for message in messages):
            self.warned = True
            log.warning("%s sees no images, so they are left out; see `vision` in docs/open-models.md", settings.name)
        context = (await self.served_context() if self.served_context else None) or self.context
        room = context - len(prompt.ids)
        if room < 1:
            raise ContextOverflow(f"the prompt has {len(prompt.ids)} tokens, and {settings.name} holds {context}")
        default = THINKING_MAX_TOKENS if self.codec.template.thinks else DEFAULT_MAX_TOKENS
        request = Request(
            prompt=prompt.ids,
            max_tokens=min(settings.max_tokens or default, room),
            temperature=1.0 if settings.temperature is None else settings.temperature,
            top_p=settings.top_p or 1.0,
            top_k=settings.top_k,
            stops=self.codec.stops,
            seed=seed,
            images=prompt.images,
        )
        sample = await self.sample(request)
        if not sample.ids or len(sample.ids) != len(sample.logprobs):
            raise AttemptError(f"{settings.name} gave {len(sample.ids)} ids and {len(sample.logprobs)} probabilities")
        sample = sample._replace(temperature=request.temperature, top_p=request.top_p, top_k=request.top_k)
        return Completion(
            message=self.codec.reply(messages, tools, prompt, sample),
            usage=Usage(input=len(prompt.ids), output=len(sample.ids), cached=sample.cached),
            truncated=sample.ids[-1] not in self.codec.stops,
        )
