"""A model that answers yes/no questions."""

import html
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from forkyard import prompts
from forkyard.core.episodes import Check
from forkyard.core.errors import AttemptError, ContextOverflow, PermanentError
from forkyard.core.messages import Message
from forkyard.core.protocols import Model
from forkyard.core.reasoning import speech
from forkyard.core.text import encodable, shorten

_ANSWERS = {"yes": True, "true": True, "no": False, "false": False}
_OBJECT = re.compile(r'\{\s*"')
# An object is read as a list of pairs, in which a repeated key shows.
_DECODER = json.JSONDecoder(object_pairs_hook=list, strict=False)


class Answer(NamedTuple):
    passed: bool
    reason: str


class ModelJudge:
    def __init__(self, model: Model, retries: int) -> None:
        self.model, self.retries = model, retries

    async def complete(self, messages: Sequence[Message]) -> str:
        try:
            return (await self.model.complete(messages)).message.content
        except ContextOverflow as error:
            raise PermanentError(f"the episode does not fit the judge: {error}") from None

    async def ask(self, question: str, text: str) -> Check:
        messages = [
            Message(role="system", content=prompts.source("judge")),
            Message(
                role="user", content=f"<record>\n{html.escape(text, quote=False)}\n</record>\n\nQuestion: {question}"
            ),
        ]
        again: list[Message] = []
        for _ in range(self.retries + 1):
            reply = await self.complete([*messages, *again])
            if answer := read_answer(reply):
                return Check(kind="rubric", subject=question, passed=answer.passed, reason=answer.reason)
            again += [
                Message(role="assistant", content=shorten(reply, 500) or "(no text)"),
                Message(role="user", content=prompts.source("verdict_again")),
            ]
        raise unreadable(reply)


def read_answer(reply: str) -> Answer | None:
    """The `answer` field of the reply's JSON object. None if there is none, or there are two that differ."""
    fields = [(key.casefold(), value) for pairs in _objects(speech(reply)) for key, value in pairs]
    answers = {_ANSWERS.get(str(value).strip(" .").casefold()) for key, value in fields if key == "answer"}
    if len(answers) != 1 or (passed := answers.pop()) is None:
        return None
    reason = next((value for key, value in fields if key == "reason" and isinstance(value, str)), "")
    return Answer(passed, shorten(encodable(reason).strip(), 500))


def unreadable(reply: str) -> AttemptError:
    return AttemptError(f'the judge gave no JSON object whose "answer" is yes or no: {shorten(reply)!r}')


def _objects(reply: str) -> Iterator[list[tuple[str, Any]]]:
    """Those that start a line or follow a label, and end a line. One inside a sentence is a quotation."""
    position = 0
    while opening := _OBJECT.search(reply, position):
        try:
            pairs, position = _DECODER.raw_decode(reply, opening.start())
        except (ValueError, RecursionError):
            return  # what follows may be inside the broken object
        before, after = reply[: opening.start()].rpartition("\n")[2], reply[position:].partition("\n")[0]
        starts = before.strip("`* \t") in ("", "json")
        labelled = before.rstrip("`* ").endswith(":") and not reply[position:].strip("`* \r\n")
        if (starts or labelled) and not after.strip("`*. \t\r"):
            yield pairs
