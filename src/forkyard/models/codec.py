"""Messages to token ids and back, for evaluation and training alike.

Ids that a model sampled are never decoded and encoded again. While a conversation only grows, its prompt is the
previous prompt, the sampled ids, and the new observations.
"""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from forkyard import prompts
from forkyard.core.errors import BadInput
from forkyard.core.messages import Message, Tokens, ToolSpec, latest_images
from forkyard.core.reasoning import left_open, split_reasoning
from forkyard.core.records import digest
from forkyard.models.formats import FORMATS, Compact
from forkyard.models.settings import CallFormat
from forkyard.models.vision import Vision

_CUT = "\U0010fffd"  # put inside text that spells a control token; the pieces around it are encoded apart
_MARK = "forkyard-end-of-reply"
_PROBE = ToolSpec(name="forkyard_probe", parameters={"type": "object", "properties": {}})


class Prompt(NamedTuple):
    ids: list[int]
    reused: int  # how many of them are earlier prompts and replies, unchanged
    images: tuple[str, ...] = ()


class Sample(NamedTuple):
    ids: list[int]
    logprobs: list[float]
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int | None = None
    tempered: bool = True
    cached: int = 0  # prompt tokens that were not computed for it


class Codec:
    def __init__(self, tokenizer: Any, call_format: CallFormat | None = None, vision: Vision | None = None) -> None:
        if not tokenizer.chat_template:
            raise BadInput(f"{tokenizer.name_or_path} has no chat template; use an instruction-tuned model")
        self.tokenizer, self.vision = tokenizer, vision
        added = tokenizer.added_tokens_decoder
        self.special = {id for id, token in added.items() if token.special}
        framing = {id for id in self.special if not re.search("think|tool_call", added[id].content)}
        self._silent = {id for id in framing if not re.search("(?i)think|thought|reason|channel", added[id].content)}
        self._control = _any_of(token.content for token in added.values())
        self._framing = _any_of(added[id].content for id in framing)
        probe = self._render([{"role": "user", "content": "Hello."}], [_PROBE])
        self._opened = left_open(probe)
        self.thinks_first = self._opened.strip() == "<think>"
        native: CallFormat = "qwen-xml" if "<function=" in probe else "hermes" if "<tool_call>" in probe else "compact"
        self.format = FORMATS[call_format or native]
        if not isinstance(self.format, Compact) and _PROBE.name not in probe:
            raise BadInput(f"the chat template of {tokenizer.name_or_path} drops tools; use --call-format compact")
        # The token that closes a reply need not be the tokenizer's own end of text.
        closing = self._bridge([Message(role="user", content="Hello.")])[:1]
        self.stops = {tokenizer.eos_token_id, *closing} & self.special
        self._end = [id for id in (*closing, tokenizer.eos_token_id) if id in self.stops][:1]
        self.unreadable = {vision.id} if vision else set()  # in a reply, it would stand for an image that is not there
        self.stops |= self.unreadable

    def prompt(self, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> Prompt:
        last = max((n for n, message in enumerate(messages) if message.role == "assistant"), default=-1)
        tokens = messages[last].tokens if last >= 0 else None
        if tokens and last < len(messages) - 1 and tokens.context == _context(messages[: last + 1], tools):
            earlier = sequence(messages[: last + 1])
            if earlier is not None and earlier[-1] not in self.unreadable:
                bridge = self._bridge(messages[last + 1 :])
                closed = earlier[-1] in self.stops and bridge[0] in self.stops
                return Prompt([*earlier, *bridge[closed:]], len(earlier), self._images(messages))
        listed = tools
        if isinstance(self.format, Compact) and tools:
            listing = prompts.render("compact", tools="\n".join(map(self.format.describe, tools)))
            shown = [turn for message in messages for turn in (message, *message.examples)]
            messages, listed = [Message(role="system", content=listing), *shown], ()
        return Prompt(
            self._encode(self._render(self._chat(messages, tools), listed), messages), 0, self._images(messages)
        )

    def reply(self, messages: Sequence[Message], tools: Sequence[ToolSpec], prompt: Prompt, sample: Sample) -> Message:
        """What the model said, carrying the ids that it said it with."""
        ids = sample.ids[:-1] if sample.ids and sample.ids[-1] in self.stops else sample.ids
        text = self.tokenizer.decode([id for id in ids if id not in self._silent], clean_up_tokenization_spaces=False)
        reasoning, text = split_reasoning(self._opened + text)
        content, calls = self.format.read(text, tools)
        calls = [call.model_copy(update={"id": f"call_{len(messages)}_{n}"}) for n, call in enumerate(calls)]
        message = Message(role="assistant", content=content, tool_calls=tuple(calls), reasoning=reasoning)
        return self._with_tokens(message, messages, tools, prompt, sample)

    def transcribe(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], keep_images: int | None = None
    ) -> list[Message]:
        """Someone else's conversation, with the ids that this model would have needed to hold it."""
        done: list[Message] = []
        for message in messages:
            if message.role == "assistant":
                ids = self.spell(message, tools)
                sample = Sample(ids, [0.0] * len(ids))
                asked = latest_images(done, keep_images)
                message = self._with_tokens(message, asked, tools, self.prompt(asked, tools), sample)
            done.append(message)
        return done

    def spell(self, message: Message, tools: Sequence[ToolSpec]) -> list[int]:
        """A reply's ids, to the token that ends it."""
        text = self._said(message, tools)
        if message.reasoning or self.thinks_first:
            text = "<think>\n" * (not self.thinks_first) + f"{message.reasoning}\n</think>\n\n{text}"
        return self._encode(_as_text(self._framing, text)) + self._end

    def _said(self, message: Message, tools: Sequence[ToolSpec]) -> str:
        calls = [self.format.write(call, tools) for call in message.tool_calls]
        return "\n".join(filter(None, [message.content, *calls]))

    def _with_tokens(
        self, message: Message, messages: Sequence[Message], tools: Sequence[ToolSpec], prompt: Prompt, sample: Sample
    ) -> Message:
        last = max(
            (n for n, earlier in enumerate(messages) if earlier.role == "assistant" and prompt.reused), default=0
        )
        tokens = Tokens(
            images=self._images(messages[last:]),
            prompt=tuple(prompt.ids[prompt.reused :]),
            sampled=tuple(sample.ids),
            logprobs=tuple(sample.logprobs),
            extends=prompt.reused > 0,
            context=_context([*messages, message], tools),
            temperature=sample.temperature,
            top_p=sample.top_p,
            top_k=sample.top_k,
            tempered=sample.tempered,
        )
        return message.model_copy(update={"tokens": tokens})

    def _bridge(self, messages: Sequence[Message]) -> list[int]:
        """The ids from the end of a reply to the start of the next. Templates only render whole conversations."""
        opening = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": _MARK}]
        return self._encode(self._render([*opening, *self._chat(messages, ())], ()).partition(_MARK)[2], messages)

    def _chat(self, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> list[dict[str, Any]]:
        chat: list[dict[str, Any]] = []
        for message in messages:
            role = message.role
            if role == "assistant":
                content = _as_text(self._framing, self._said(message, tools))
            else:
                content = _as_text(self._control, message.content)
            if role == "tool" and isinstance(self.format, Compact):
                role, content = "user", f"Result: {content}"
            if chat and chat[-1]["role"] == role and role in ("system", "user"):
                chat[-1]["content"] += f"\n\n{content}"
            else:
                chat.append({"role": role, "content": content})
                if message.reasoning:
                    chat[-1]["reasoning_content"] = _as_text(self._framing, message.reasoning)
            if images := self._images([message]):
                chat[-1]["images"] = chat[-1].get("images", 0) + len(images)
        return chat

    def _images(self, messages: Sequence[Message]) -> tuple[str, ...]:
        return tuple(image for message in messages for image in message.images) if self.vision else ()

    def _render(self, chat: list[dict[str, Any]], tools: Sequence[ToolSpec]) -> str:
        if self.vision:  # its template takes each message in parts
            chat = [
                turn
                | {"content": [{"type": "text", "text": turn["content"]}, *[{"type": "image"}] * turn.get("images", 0)]}
                for turn in chat
            ]
        listed = [_all_as_text(self._framing, tool.to_chat()) for tool in tools]
        text = self.tokenizer.apply_chat_template(
            chat, tools=listed or None, tokenize=False, add_generation_prompt=True
        )
        return str(text).replace(json.dumps(_CUT)[1:-1], _CUT)  # a template may write tools as ASCII

    def _encode(self, text: str, messages: Sequence[Message] = ()) -> list[int]:
        """`messages` have the images that the text has marks for."""
        pieces = text.split(_CUT)
        ids = [id for piece in pieces for id in self.tokenizer.encode(piece, add_special_tokens=False, verbose=False)]
        return self.vision.expand(ids, self._images(messages)) if self.vision else ids


def sequence(messages: Sequence[Message]) -> list[int] | None:
    """All the ids up to the end of the last reply, or None if a reply on the way has lost its own."""
    chain = _chain(messages)
    return None if chain is None else [id for tokens in chain for id in tokens.prompt + tokens.sampled]


def _chain(messages: Sequence[Message]) -> list[Tokens] | None:
    """The last reply's tokens, after those that they extend."""
    chain = []
    for message in reversed([message for message in messages if message.role == "assistant"]):
        if message.tokens is None:
            return None
        chain.append(message.tokens)
        if not message.tokens.extends:
            return chain[::-1]
    return None


def standing_after(reply: Message, asked: Sequence[Message], recorded: Sequence[Message]) -> Message:
    """The reply as an episode records it. An agent may have `asked` with other replies than those on record."""
    if not (reply.tokens and reply.tokens.extends):
        return reply
    if (earlier := sequence(asked)) is None or earlier == sequence(recorded):
        return reply
    images = (*(image for tokens in _chain(asked) or () for image in tokens.images), *reply.tokens.images)
    whole = reply.tokens.model_copy(
        update={"prompt": (*earlier, *reply.tokens.prompt), "images": images, "extends": False}
    )
    return reply.model_copy(update={"tokens": whole})


def _any_of(tokens: Iterable[str]) -> re.Pattern[str]:
    spelt = sorted((token for token in tokens if len(token.strip()) > 1), key=len, reverse=True)
    return re.compile("|".join(map(re.escape, spelt)) or "(?!)")


def _as_text(tokens: re.Pattern[str], text: str) -> str:
    return tokens.sub(lambda found: found[0][0] + _CUT + found[0][1:], text)


def _all_as_text(tokens: re.Pattern[str], value: Any) -> Any:
    if isinstance(value, dict):
        return {_all_as_text(tokens, key): _all_as_text(tokens, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_all_as_text(tokens, item) for item in value]
    return _as_text(tokens, value) if isinstance(value, str) else value


def _context(messages: Sequence[Message], tools: Sequence[ToolSpec]) -> str:
    return digest([[message.to_chat() for message in messages], [tool.to_chat() for tool in tools]])
