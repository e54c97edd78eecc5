"""Messages to token ids and back, for evaluation and training alike.

Ids that a model sampled are never decoded and encoded again. While a conversation only grows, its prompt is the
previous prompt, the sampled ids, and the new observations.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from forkyard import prompts
from forkyard.core.errors import BadInput
from forkyard.core.messages import Message, Tokens, ToolCall, ToolSpec, latest_images
from forkyard.core.reasoning import left_open
from forkyard.core.records import digest
from forkyard.models.chat_template import HELLO, MARK, ChatTemplate
from forkyard.models.formats import FORMATS
from forkyard.models.formats.base import Format
from forkyard.models.formats.compact import Compact
from forkyard.models.history import CUT, TemplateHistory, any_of
from forkyard.models.settings import CallFormat, Thinking
from forkyard.models.vision import Vision

_PROBE = ToolSpec(name="forkyard_probe", parameters={"type": "object", "properties": {"mark": {"type": "string"}}})
_PROBE_CALL = ToolCall(name=_PROBE.name, arguments={"mark": MARK})
_HELLO = Message(role="user", content=HELLO["content"])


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
    def __init__(
        self,
        tokenizer: Any,
        call_format: CallFormat | None = None,
        vision: Vision | None = None,
        thinking: Thinking | None = None,
        variables: Mapping[str, Any] | None = None,
    ) -> None:
        self.tokenizer, self.vision = tokenizer, vision
        self.template = ChatTemplate(tokenizer, thinking, variables or {}, in_parts=vision is not None)
        added = {id: token.content for id, token in tokenizer.added_tokens_decoder.items()}
        self.special = {id for id, token in tokenizer.added_tokens_decoder.items() if token.special}
        self.thinks_first = bool(left_open(self.template.render([HELLO])))

        # The family says how a reply is laid out and ended, even if calls are asked for in another format.
        listing = self.template.attempt([HELLO], [_PROBE.to_chat()])
        example = self._example_call()
        self.family = _family(listing, example) if _PROBE.name in listing else FORMATS["compact"]
        self.format = FORMATS[call_format] if call_format else self.family
        if self.format is not FORMATS["compact"] and _PROBE.name not in listing:
            raise BadInput(f"the chat template of {tokenizer.name_or_path} drops tools; use --call-format compact")

        framing = {id for id in self.special if not re.search("think|tool_call", added[id])}
        marks = (*self.family.marks, *self.format.marks)
        self._silent = {
            id
            for id in framing
            if added[id] not in marks and not re.search("(?i)think|thought|reason|channel", added[id])
        }
        self._history = TemplateHistory(
            self.template,
            self.format,
            writes_calls=bool(example) and self.format is self.family and self.format is not FORMATS["compact"],
            control=any_of(added.values()),
            framing=any_of(added[id] for id in framing),
            sees=vision is not None,
        )

        # The token that closes a reply need not be the tokenizer's own end of text.
        closing = self._bridge(Message(role="assistant"), [_HELLO])[:1]
        ends = [id for id in (*closing, tokenizer.eos_token_id) if id in self.special]
        ends += [id for stop in self.family.stops for id in added if added[id] == stop]
        ends = [id for id in ends if added[id] not in self.family.pauses]
        self.stops, self._end = set(ends), ends[:1]
        self.unreadable = {vision.id} if vision else set()  # in a reply, it would stand for an image that is not there
        self.stops |= self.unreadable

    def prompt(self, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> Prompt:
        continued = self._continued(messages, tools)
        if continued:
            return continued
        listed = tools
        if type(self.format) is Compact and tools:
            listing = prompts.render("compact", tools="\n".join(map(self.format.describe, tools)))
            shown = [turn for message in messages for turn in (message, *message.examples)]
            messages = [Message(role="system", content=listing), *shown]
            listed = ()
        text = self.template.render(self._history.turns(messages, tools), self._history.tools(listed))
        return Prompt(self._encode(text, messages), 0, self._images(messages))

    def reply(self, messages: Sequence[Message], tools: Sequence[ToolSpec], prompt: Prompt, sample: Sample) -> Message:
        """What the model said, carrying the ids that it said it with."""
        message = self._read(sample.ids, tools, self._opened(prompt))
        calls = []
        for place, call in enumerate(message.tool_calls):
            own = f"_{call.id}" if re.fullmatch("[A-Za-z0-9]{9}", call.id) else ""
            calls.append(call.model_copy(update={"id": f"call_{len(messages)}_{place}{own}"}))
        message = message.model_copy(update={"tool_calls": tuple(calls)})
        return self._with_tokens(message, messages, tools, prompt, sample)

    def transcribe(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], keep_images: int | None = None
    ) -> list[Message]:
        """Someone else's conversation, with the ids that this model would have needed to hold it."""
        done: list[Message] = []
        for message in messages:
            if message.role == "assistant":
                asked = latest_images(done, keep_images)
                prompt = self.prompt(asked, tools)
                ids = self.spell(message, tools, prompt)
                message = self._with_tokens(message, asked, tools, prompt, Sample(ids, [0.0] * len(ids)))
            done.append(message)
        return done

    def spell(self, message: Message, tools: Sequence[ToolSpec], prompt: Prompt | None = None) -> list[int]:
        """A reply's ids after `prompt`, to the token that ends it. They are the template's, unless it loses a part."""
        if self.template.thinking_off:
            message = message.model_copy(update={"reasoning": ""})
        if self._history.writes_calls:
            asked = self.template.render([HELLO])
            whole = self.template.attempt([HELLO, self._history.reply(message, tools)], ask=False)
            ids = self._encode(whole.removeprefix(asked))
            ids = ids[: self._first_stop(ids)] + self._ending(message)
            if whole.startswith(asked) and meaning(self._read(ids, tools, self._opened(prompt))) == meaning(message):
                return ids
        return self.spell_plainly(message, tools, prompt)

    def spell_plainly(self, message: Message, tools: Sequence[ToolSpec], prompt: Prompt | None = None) -> list[int]:
        """A reply's ids as the format writes it, without the template's spacing and empty reasoning."""
        reasoning, words, calls = self._history.parts(message, tools)
        if self.format is not self.family:
            words = "\n".join(filter(None, [words, calls]))
            calls = ""
        text = self.family.join(reasoning, words, calls, bool(self._opened(prompt)))
        return self._encode(text) + self._ending(message)

    def _continued(self, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> Prompt | None:
        """The ids so far and those of the new messages, or None if the conversation must be rendered afresh."""
        last = max((n for n, message in enumerate(messages) if message.role == "assistant"), default=-1)
        if not 0 <= last < len(messages) - 1:
            return None
        reply = messages[last]
        if not reply.tokens or reply.tokens.context != _context(messages[: last + 1], tools):
            return None
        earlier = sequence(messages[: last + 1])
        if earlier is None or earlier[-1] in self.unreadable:
            return None
        if self.format.strict and self.format.one_call and len(reply.tool_calls) > 1:
            return None
        bridge = self._bridge(reply, messages[last + 1 :])
        if not bridge or (self.family.ends_differ and earlier[-1] in self.stops and earlier[-1] != bridge[0]):
            return None
        if earlier[-1] in self.stops and bridge[0] in self.stops:  # the reply has its closing token already
            bridge = bridge[1:]
        return Prompt([*earlier, *bridge], len(earlier), self._images(messages))

    def _read(self, ids: Sequence[int], tools: Sequence[ToolSpec], opened: str) -> Message:
        ids = ids[:-1] if ids and ids[-1] in self.stops else ids
        reasoning, text = self.family.split(opened + self._decode([id for id in ids if id not in self._silent]))
        content, calls = self.format.read(text, tools)
        if self.family.strict and self.format is not self.family:  # it may call as it was trained to
            content, native = self.family.read(content, tools)
            calls += native
        return Message(role="assistant", content=content, tool_calls=tuple(calls), reasoning=reasoning)

    def _opened(self, prompt: Prompt | None) -> str:
        """The mark with which a prompt opens the reply's reasoning, if it does."""
        return left_open(self._decode(prompt.ids[-32:]) if prompt else self.template.render([HELLO]))

    def _ending(self, reply: Message) -> list[int]:
        if reply.tool_calls and self.format.ends_differ:
            return self._bridge(reply, [Message(role="tool", content="Done.")])[:1]
        return self._end

    def _first_stop(self, ids: Sequence[int]) -> int:
        return next((place for place, id in enumerate(ids) if id in self.stops), len(ids))

    def _example_call(self) -> str:
        """A call as the template writes it, or nothing if it writes none."""
        function = {"name": _PROBE.name, "arguments": _PROBE_CALL.arguments}
        calls = [{"id": "a" * 9, "type": "function", "function": function}]
        whole = self.template.attempt([HELLO, {"role": "assistant", "content": "", "tool_calls": calls}], ask=False)
        if MARK not in whole:
            return ""
        asked = self.template.render([HELLO])
        shared = next((n for n, pair in enumerate(zip(whole, asked, strict=False)) if pair[0] != pair[1]), len(asked))
        # The two may part in the middle of a tag, where the prompt opens reasoning and the reply a call.
        return whole[shared - 2 if "<" in whole[shared - 2 : shared] else shared :]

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

    def _bridge(self, reply: Message, messages: Sequence[Message]) -> list[int]:
        """The ids from the end of a reply to the start of the next.

        Templates only render whole conversations, so they get a short one with a mark in place of the reply.
        """
        calls = reply.tool_calls
        by_call = bool(calls) and self.format.strict and self._history.writes_calls
        if by_call:
            calls = tuple(ToolCall(name=call.name, id=call.id) for call in calls)
            calls = (*calls[:-1], calls[-1].model_copy(update={"arguments": _PROBE_CALL.arguments}))
        opening = [_HELLO, Message(role="assistant", tool_calls=calls)]
        turns = self._history.turns([*opening, *messages], ())
        if not by_call:
            later = [turn for turn in turns[2:] if turn["role"] != "assistant"]
            turns = [HELLO, {"role": "assistant", "content": MARK}, *later]
        ids = self._encode(self.template.render(turns).partition(MARK)[2], messages)
        return ids[self._first_stop(ids) :] if by_call else ids

    def _images(self, messages: Sequence[Message]) -> tuple[str, ...]:
        return tuple(image for message in messages for image in message.images) if self.vision else ()

    def _decode(self, ids: Sequence[int]) -> str:
        return str(self.tokenizer.decode(ids, clean_up_tokenization_spaces=False))

    def _encode(self, text: str, messages: Sequence[Message] = ()) -> list[int]:
        """`messages` have the images that the text has marks for."""
        pieces = text.replace(json.dumps(CUT)[1:-1], CUT).split(CUT)  # a template may write JSON as ASCII
        ids = [id for piece in pieces for id in self.tokenizer.encode(piece, add_special_tokens=False, verbose=False)]
        return self.vision.expand(ids, self._images(messages)) if self.vision else ids


def _family(listing: str, example: str) -> Format:
    """The format that a template's list of tools or its `example` call shows, and that can read that call."""
    for format in FORMATS.values():
        if format.sign and format.sign in listing + example:
            calls = format.read(format.split(example)[1], [_PROBE])[1]
            if not example or [call.arguments for call in calls] == [_PROBE_CALL.arguments]:
                return format
    return FORMATS["compact"]


def meaning(message: Message) -> tuple[object, ...]:
    """What a reply thinks, says and does, however it is spelt."""
    calls = [(call.name, call.arguments, call.malformed is not None) for call in message.tool_calls]
    return message.reasoning.strip(), message.content.strip(), calls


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
    earlier = sequence(asked)
    if earlier is None or earlier == sequence(recorded):
        return reply
    images = (*(image for tokens in _chain(asked) or () for image in tokens.images), *reply.tokens.images)
    whole = reply.tokens.model_copy(
        update={"prompt": (*earlier, *reply.tokens.prompt), "images": images, "extends": False}
    )
    return reply.model_copy(update={"tokens": whole})


def _context(messages: Sequence[Message], tools: Sequence[ToolSpec]) -> str:
    return digest([[message.to_chat() for message in messages], [tool.to_chat() for tool in tools]])
