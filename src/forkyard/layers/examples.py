"""Worked conversations before the query: all of them, or those that are nearest to it."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import ClassVar

from pydantic import Field

from forkyard.core.episodes import Briefing
from forkyard.layers.base import Layer, LayerContext
from forkyard.worlds.examples import Example

_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\d_\u3040-\u9fff]+")  # numbers say little about the kind of a request


class Examples(Layer):
    examples: tuple[Example, ...] = Field(min_length=1)
    top: int | None = Field(default=None, ge=1)
    preface: str = ""

    shorthand: ClassVar[str] = "examples"
    only_text: ClassVar[bool] = True

    async def start(self, context: LayerContext) -> None:
        if self.top is None:
            return
        briefing = context.env.briefing
        fit = [number for number, example in enumerate(self.examples) if _fits(example, briefing)]
        if len(fit) > self.top:
            scores = _nearness(briefing.query, [example.query for example in self.examples])
            fit = sorted(fit, key=lambda number: -scores[number])[: self.top][::-1]  # the nearest next to the query
        context.state["shown"] = fit

    def brief(self, briefing: Briefing, context: LayerContext) -> Briefing:
        shown = context.state.get("shown", ()) if self.top else range(len(self.examples))
        history, id = list(briefing.history), ""
        for example in (self.examples[number] for number in shown):
            query = f"{self.preface} {example.query}" if self.preface else example.query
            for message in example.model_copy(update={"query": query}).messages(briefing.tools):
                if message.tool_calls:
                    id = f"example_{len(history)}"
                    call = message.tool_calls[0].model_copy(update={"id": id})
                    message = message.model_copy(update={"tool_calls": (call,)})
                history.append(message.model_copy(update={"tool_call_id": id}) if message.role == "tool" else message)
        return briefing.model_copy(update={"history": tuple(history)})


def _fits(example: Example, briefing: Briefing) -> bool:
    """A task's own example would give its answer away."""
    is_own = example.task == briefing.task or example.query.split() == briefing.query.split()
    return not is_own and set(example.tools) <= {tool.name for tool in briefing.tools}


def _nearness(query: str, texts: Sequence[str]) -> list[float]:
    """In the order of the cosine between sets of words, in which a word counts for less the more texts have it."""
    asked, *sets = [set(_WORD.findall(text.casefold())) for text in (query, *texts)]
    counts = Counter(word for words in sets for word in words)

    def weight(words: set[str]) -> float:
        return math.fsum(math.log(1 + len(sets) / counts[word]) ** 2 for word in words)

    return [weight(words & asked) / math.sqrt(weight(words) or 1) for words in sets]
