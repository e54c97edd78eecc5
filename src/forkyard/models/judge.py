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
# An object that starts a line or follows a label. One inside a sentence is a quotation.
_OBJECT = re.compile(r'(?:^|(?<!"):)[`* \t]*+(?:json *)?(?=\{\s*")', re.MULTILINE)
_FRAME = re.compile(r"[`*.\s]*+(?:json\s*)?")
# An object is read as a list of pairs, in which a repeated key shows.
_DECODER = json.JSONDecoder(object_pairs_hook=list, strict=False)


class Ruling(NamedTuple):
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
            answer = read_answer(reply, text)
            if answer:
                return Check(kind="rubric", subject=question, passed=answer.passed, reason=answer.reason)
            again += [
                Message(role="assistant", content=shorten(reply, 500) or "(no text)"),
                Message(role="user", content=prompts.source("verdict_again")),
            ]
        raise unreadable(reply)


def read_answer(reply: str, judged: str = "") -> Ruling | None:
    """The `answer` field of the JSON object that begins or ends the reply. None if there is none, or another differs.

    An object with prose around it that is also in the `judged` text is a quotation.
    """
    reply, judged = speech(reply), _bare(judged)
    fields: list[tuple[str, Any]] = []
    at_an_edge = False
    for start, end, pairs in _objects(reply):
        edges = _FRAME.fullmatch(reply, 0, start), _FRAME.fullmatch(reply, end)
        own = [(key.casefold(), value) for key, value in pairs]
        if "answer" in dict(own) and (all(edges) or _bare(reply[start:end]) not in judged):
            fields += own
            at_an_edge |= any(edges)
    answers = {_ANSWERS.get(str(value).strip(" .").casefold()) for key, value in fields if key == "answer"}
    if not at_an_edge or len(answers) != 1:
        return None
    passed = answers.pop()
    if passed is None:
        return None
    reason = next((value for key, value in fields if key == "reason" and isinstance(value, str)), "")
    return Ruling(passed, shorten(encodable(reason).strip(), 500))


def unreadable(reply: str) -> AttemptError:
    return AttemptError(f'the judge gave no JSON object whose "answer" is yes or no: {shorten(reply)!r}')


def _objects(reply: str) -> Iterator[tuple[int, int, list[tuple[str, Any]]]]:
    position = 0
    while opening := _OBJECT.search(reply, position):
        try:
            pairs, position = _DECODER.raw_decode(reply, opening.end())
        except json.JSONDecodeError as error:
            position = error.pos + 1
        except (ValueError, RecursionError):
            return
        else:
            yield opening.end(), position, pairs


def _bare(text: str) -> str:
    """Without the spacing, quotes and escapes that change when text is quoted."""
    return re.sub(r"""\\+[nrt]?|[\s"']""", "", html.unescape(text)).casefold()
