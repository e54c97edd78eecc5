"""Where a value was to be had: in the user's words, in a result, or nowhere that the agent could see."""

import json
import re
import sys
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from forkyard.core.episodes import Episode, Exchange, Reply
from forkyard.core.explanations import Place, RepairedCall, ValueSource
from forkyard.core.messages import ToolCall
from forkyard.core.tasks import Task
from forkyard.rollout.export import agents_own
from forkyard.rollout.keys import NAMES_A_KEY, data_in, leaves
from forkyard.worlds.words.facts import mentions

_NUMBER = re.compile(r"(?<![\w.:/-])\d[\d,]*(?:\.\d+)?(?![\w:/-])")
_DATE = re.compile(r"(\d{4})-\d\d-\d\d")
_MOST_YEARS_BACK = 10  # of a date that follows from others, as a date of birth does not
_MOST_WORDS = 3  # a longer text is the agent's own wording, and comes from nowhere


class SeenText(NamedTuple):
    source: ValueSource
    text: str

    def has(self, value: Any, field: str) -> bool:
        """A result that only repeats an argument of its call is no source."""
        sent = self.source.call.arguments if self.source.call else {}
        if any(value == echoed for _, _, echoed in leaves(sent)):
            return False
        is_text = isinstance(value, str) and not value.isdecimal()
        if not is_text and abs(float(value)) < 10:
            return self._has_small(value, field)
        if not self.source.call and self.source.place != "instructions" and mentions(self.text, str(value)):
            return True
        if is_text:
            whole = rf"(?<!\w){re.escape(value)}(?:(?!\w)|(?<=\d)T\d)"  # a date may have its time after it
            return bool(re.search(whole, self.text, re.IGNORECASE))
        return abs(float(value)) in _numbers(self.text)

    def _has_small(self, value: Any, field: str) -> bool:
        """A number below ten is in most texts by chance, so it must stand by its field's name, or be a key."""
        is_key = bool(NAMES_A_KEY.search(field))
        if self.source.call:
            names = (name for _, name, found in leaves(data_in(self.text)) if str(found) == str(value))
            return any(name == field or (is_key and NAMES_A_KEY.search(name)) for name in names)
        if self.source.place == "instructions":
            return False
        noun = re.escape(field.rpartition("_")[2][:3])
        near = rf"(?<![\w.]){re.escape(str(value))}(?!\w|\.\d)" + ("" if is_key else rf"( [\w-]+)? {noun}")
        return bool(re.search(near, self.text, re.IGNORECASE))


def result_of(exchange: Exchange, place: Place, step: int | None = None) -> SeenText:
    call = exchange.action
    assert isinstance(call, ToolCall)
    made = RepairedCall(tool=call.name, arguments=call.arguments)
    return SeenText(ValueSource(place=place, step=step, call=made), exchange.observation.text)


def is_traceable(value: Any) -> bool:
    if isinstance(value, str):
        return len(value.strip()) > 1 and len(value.split()) <= _MOST_WORDS
    return type(value) in (int, float) and 0 < abs(value) < sys.float_info.max


class AgentView:
    """All that the agent read in an episode, after the layers."""

    def __init__(self, episode: Episode, task: Task) -> None:
        self._episode, self._task = episode, task

    @cached_property
    def _texts(self) -> list[SeenText]:
        own = agents_own(self._episode)
        briefing = self._episode.messages[: own.index(True)] if any(own) else self._episode.messages
        places: dict[str, Place] = {"user": "user", "tool": "result"}
        texts = [SeenText(ValueSource(place=places.get(m.role, "instructions")), m.content) for m in briefing]
        for step in self._episode.steps:
            if isinstance(step.action, Reply):
                texts.append(SeenText(ValueSource(place="user", step=step.turn), step.observation.text))
            elif not step.observation.rejected:  # an error echoes what the agent sent
                texts.append(result_of(Exchange(action=step.action, observation=step.observation), "result", step.turn))
        tools = json.dumps([tool.model_dump() for tool in self._episode.tools], ensure_ascii=False)
        return [*texts, SeenText(ValueSource(place="instructions"), tools)]

    def before(self, step: int) -> list[SeenText]:
        """The user's words first, then results, each from the latest back, and then the instructions."""
        earlier = [one for one in reversed(self._texts) if one.source.step is None or one.source.step < step]
        return sorted(earlier, key=lambda one: ("user", "result", "instructions").index(one.source.place))

    def seen(self, value: Any, field: str, step: int) -> ValueSource | None:
        return next((one.source for one in self.before(step) if one.has(value, field)), None)

    def within_reach(self, value: Any, field: str, step: int, lookups: Sequence[SeenText]) -> ValueSource | None:
        """For a value that the agent had not seen by that step."""
        return next((one.source for one in self._unseen(step, lookups) if one.has(value, field)), None)

    def _unseen(self, step: int, lookups: Sequence[SeenText]) -> Iterator[SeenText]:
        yield from lookups
        for one in self._texts:
            if one.source.step is not None and one.source.step >= step and one.source.place == "user":
                yield SeenText(one.source.model_copy(update={"place": "later"}), one.text)
        yield SeenText(ValueSource(place="unasked"), self._task.user or "")

    def can_be_worked_out(self, value: Any, field: str, step: int, lookups: Sequence[SeenText]) -> bool:
        """A date that is not long past, a count, or the sum, difference, product or percentage of two known amounts."""
        texts = [one.text for one in [*self.before(step), *lookups]]
        if isinstance(value, str):
            latest = max((int(year) for text in texts for year in _DATE.findall(text)), default=0)
            date = _DATE.match(value)
            return bool(date and int(date[1]) >= latest - _MOST_YEARS_BACK)
        if NAMES_A_KEY.search(field):
            return False
        known = {*(number for text in texts for number in _numbers(text) if number), *range(1, 10)}
        wanted = abs(value)
        others = ((wanted - a, wanted + a, wanted / a, wanted * a, 100 * wanted / a) for a in known)
        return wanted < 10 or any(round(other, 4) in known for options in others for other in options)


def _numbers(text: str) -> set[float]:
    """With commas both as parts of a number and between numbers."""
    found = (match[0] for match in _NUMBER.finditer(text))
    return {float(part) for whole in found for part in (whole.replace(",", ""), *whole.split(",")) if part}
