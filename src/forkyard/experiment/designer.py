"""The model that proposes changes. Its replies are kept on disk, so that a resumed command pays for none twice."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from forkyard import prompts
from forkyard.core.errors import AttemptError, BadInput, ContextOverflow
from forkyard.core.messages import Message, Usage
from forkyard.core.records import derive, digest, explain
from forkyard.core.schemas import parse_json
from forkyard.experiment.budget import Budget
from forkyard.files.reading import read_text
from forkyard.files.writing import write_text
from forkyard.models.costs import cost_of, may_be_left_out
from forkyard.models.registry import Models
from forkyard.models.settings import ModelSettings

Reading = TypeVar("Reading")
_TRIES = 2


class Unreadable(ValueError):
    """The designer's reply is not what was asked for. The message is for the designer."""


class Designer:
    def __init__(self, settings: ModelSettings, models: Models, folder: Path, budget: Budget) -> None:
        budget.require_price(settings, "designer")
        self.settings, self.folder, self.budget = settings, folder, budget
        self.model = models.open(settings)
        for file in self.folder.glob("*.json"):
            self._pay(Usage(**_stored(file)["usage"]))

    async def ask(self, prompt: str, answer_type: type[Reading]) -> Reading:
        """The reply's JSON object as that type. One that does not fit is asked for again, then Unreadable."""
        dialogue = self.dialogue(prompt)
        for _ in range(_TRIES - 1):
            try:
                return await dialogue.answer(answer_type)
            except Unreadable as error:
                dialogue.tell(prompts.render("designer_again", fault=str(error)))
        return await dialogue.answer(answer_type)

    def dialogue(self, prompt: str, before: Sequence[Message] = ()) -> "Dialogue":
        opening = [*before, Message(role="user", content=prompt)]
        return Dialogue(self, opening, len(opening))

    async def reply(self, messages: Sequence[Message]) -> str:
        asked = [message.to_chat() for message in messages]
        key = digest([self.settings.behaviour, asked])
        file = self.folder / f"{key}.json"
        if not file.exists():
            self.budget.check()
            completion = await self.model.complete(messages, seed=derive(key))
            self.budget.require_tokens(completion.usage, "designer")
            self._pay(completion.usage)
            if completion.refusal:
                raise AttemptError(f"the designer's model refused to answer: {completion.refusal}")
            kept = {"asked": asked, "reply": completion.message.content, "usage": completion.usage.model_dump()}
            write_text(file, json.dumps(kept, indent=1))
        return str(_stored(file)["reply"])

    def _pay(self, usage: Usage) -> None:
        settings = self.settings.stored()
        cost = cost_of(settings, usage)
        self.budget.spent += cost or 0
        if cost is None and not may_be_left_out(settings):
            self.budget.all_priced = False


@dataclass
class Dialogue:
    """A conversation in which the designer hears what came of each of its answers."""

    designer: Designer
    messages: list[Message]
    opening: int  # how many of them are the question

    def tell(self, text: str) -> None:
        self.messages.append(Message(role="user", content=text))

    async def text(self) -> str:
        """The oldest exchanges make room if need be. Raises ContextOverflow if even the latest does not fit."""
        while True:
            try:
                reply = await self.designer.reply(self.messages)
                break
            except ContextOverflow:
                if len(self.messages) <= self.opening + 2:
                    raise
                del self.messages[self.opening : self.opening + 2]
        self.messages.append(Message(role="assistant", content=reply or "(nothing)"))
        return reply

    async def answer(self, answer_type: type[Reading]) -> Reading:
        reply = await self.text()
        try:
            return TypeAdapter(answer_type).validate_python(read_object(reply))
        except ValidationError as error:
            raise Unreadable(f"the reply cannot be read: {explain(error)}") from None


def read_object(reply: str) -> dict[str, Any]:
    """The JSON object that a reply is, or that its last code fence holds."""
    fenced = re.findall(r"^```\w*[ \t]*\n(.*?)^```", reply, re.DOTALL | re.MULTILINE)
    start, end = max(reply.find("{"), 0), reply.rfind("}") + 1 or None
    try:
        value = parse_json(fenced[-1] if fenced else reply[start:end])
    except ValueError as error:
        raise Unreadable(f"the reply cannot be read, as it is not a JSON object: {error}") from None
    if not isinstance(value, dict):
        raise Unreadable("the reply cannot be read, as it is not a JSON object")
    return value


def _stored(file: Path) -> Any:
    try:
        return json.loads(read_text(file))
    except json.JSONDecodeError:
        raise BadInput(f"{file}: damaged; delete it, and the designer is asked again") from None
