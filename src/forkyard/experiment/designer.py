"""The model that proposes changes. Its replies are kept on disk, so that a resumed command pays for none twice."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from forkyard.core.episodes import Episode, Reply
from forkyard.core.errors import AttemptError, BadInput
from forkyard.core.messages import Message, Usage
from forkyard.core.records import derive, digest
from forkyard.core.schemas import parse_json
from forkyard.core.text import shorten
from forkyard.experiment.budget import Budget, no_price
from forkyard.experiment.experiment import Experiment, OutOfMoney
from forkyard.files.reading import read_text
from forkyard.files.writing import write_text
from forkyard.models.costs import can_be_limited, cost_of, may_be_left_out
from forkyard.models.registry import Models
from forkyard.models.settings import ModelSettings
from forkyard.rollout.export import altered

_HEAD, _TAIL = 6, 14  # steps of a long episode


class Designer:
    def __init__(self, settings: ModelSettings, models: Models, folder: Path, budget: Budget) -> None:
        self.settings, self.budget = settings, budget
        if self.budget.limit is not None and not can_be_limited(settings.stored()):
            raise no_price(settings.name, "--designer-price")
        self.model, self.folder = models.open(settings), folder
        for file in self.folder.glob("*.json"):
            self._pay(Usage(**_stored(file)["usage"]))

    @classmethod
    async def at(cls, experiment: Experiment, settings: ModelSettings) -> "Designer":
        """A designer that cannot answer is found out here, before any rollout is paid for."""
        designer = cls(
            settings.beside(experiment.plan.model), experiment.models, experiment.folder / "designer", experiment.budget
        )
        if not designer.folder.exists():
            await experiment.models.preflight(designer.settings, designer.model, "designer")
        return designer

    async def ask(self, messages: Sequence[Message]) -> str:
        asked = [message.to_chat() for message in messages]
        file = self.folder / f"{(key := digest([self.settings.behaviour, asked]))}.json"
        if not file.exists():
            if self.budget.empty:
                raise OutOfMoney
            completion = await self.model.complete(messages, seed=derive(key))
            if self.budget.limit is not None and completion.usage == Usage():
                raise BadInput("--max-cost cannot be kept, because the designer's endpoint does not report its tokens")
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
            self.budget.whole = False


def _stored(file: Path) -> Any:
    try:
        return json.loads(read_text(file))
    except json.JSONDecodeError:
        raise BadInput(f"{file}: damaged; delete it, and the designer is asked again") from None


def read_object(reply: str) -> dict[str, Any]:
    """The JSON object that a reply is, or that its last code fence holds. Raises ValueError."""
    fenced = re.findall(r"^```\w*[ \t]*\n(.*?)^```", reply, re.DOTALL | re.MULTILINE)
    text = fenced[-1] if fenced else reply[max(reply.find("{"), 0) : reply.rfind("}") + 1 or None]
    value = parse_json(text)
    if not isinstance(value, dict):
        raise ValueError("it is not an object")
    return value


def trajectory(episode: Episode, reason: bool = True) -> str:
    """A JSON line for each event, so that no text can pose as the prompt. `reason` adds why it failed."""
    events: list[dict[str, object]] = []
    for step in episode.steps:
        action, text = step.action, shorten(step.observation.text, 400)
        if isinstance(action, Reply):
            events.append({"agent says": shorten(action.text, 400)} | ({"user says": text} if text else {}))
            continue
        arguments = shorten(action.to_chat()["function"]["arguments"], 400)
        event: dict[str, object] = {"call": action.name, "arguments": arguments}
        event["rejected" if step.observation.rejected else "result"] = text
        if altered(step):
            event["below the layers"] = [shorten(exchange.observation.text, 400) for exchange in step.below]
        events.append(event)
    if len(events) > _HEAD + _TAIL + 1:
        events[_HEAD:-_TAIL] = [{"steps left out": len(events) - _HEAD - _TAIL}]
    end: dict[str, object] = {"outcome": episode.outcome, "ended by": episode.ended_by}
    if reason and episode.verdict and not episode.verdict.passed:
        end["because"] = episode.verdict.reason
    query = next((message.content for message in episode.messages if message.role == "user"), "")
    return "\n".join(json.dumps(e, ensure_ascii=False) for e in [{"user says": shorten(query, 2000)}, *events, end])
