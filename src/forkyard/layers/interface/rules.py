"""A rule, and the facts about a rejected call that decide whether it applies."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pydantic import Field

from forkyard.core.records import Record
from forkyard.core.tasks import SolutionCall as Call
from forkyard.layers.interface.forms import Values, command_of, fill, is_worded, named, quoted, split, verb_for

ANSWER = "the answer is "
REMEMBERED, RESULT = 200, 4000  # accepted calls, and characters of each result


@dataclass(frozen=True)
class Rejection:
    """All that an interface knows when a call is rejected."""

    query: str
    accepted: Sequence[tuple[Call, str]]  # each with its result
    call: Call
    answer: str
    any_tool: bool = False  # as in `command_of`

    @cached_property
    def as_commands(self) -> "Rejection":
        return replace(self, any_tool=True)

    @cached_property
    def form(self) -> Call:
        return split(self.call, self.any_tool)[0]

    @cached_property
    def values(self) -> Values:
        return split(self.call, self.any_tool)[1]

    @cached_property
    def facts(self) -> frozenset[str]:
        answer = self.answer.removeprefix("Error: ")
        results = [text for _, text in self.accepted]
        parted = [split(call, self.any_tool) for call, _ in self.accepted]
        earlier = [(named(form), values) for form, values in parted]
        facts = {f"{form} was done" for form, _ in earlier}
        for name, value in self.values.items():
            word = re.compile(rf"(?<!\w){re.escape(str(value))}(?!\w)", re.IGNORECASE)
            answer = word.sub("_", answer) if str(value) else answer
            places = {"the query": [self.query], "a result": results, "the last result": results[-1:]}
            facts |= {f"{name} is in {place}" for place, texts in places.items() if any(map(word.search, texts))}
            kind = re.fullmatch(r"(\w+) \d+", str(value))
            if kind:
                facts |= {f"{name} is numbered", f"{name} is a {kind[1]}"}
            uses = [form for form, values in earlier if value in values.values()]
            facts |= {f"{name} was in {form}" for form in uses} | {f"{name} was last in {form}" for form in uses[-1:]}
            facts |= {f"{name} is in the latest {f}" for f, values in dict(earlier).items() if value in values.values()}
        return frozenset({*facts, ANSWER + re.sub(r"\d+", "_", " ".join(answer.split()))[:100]})


class Case(Record):
    when: tuple[str, ...] = ()
    unless: tuple[str, ...] = ()

    def fits(self, facts: frozenset[str]) -> bool:
        return facts.issuperset(self.when) and facts.isdisjoint(self.unless)


class RuleTest(Record):
    """Where a rule was seen to hold. No agent is shown it."""

    task: str
    seed: int = 0
    after: tuple[Call, ...] = ()
    call: Call


class Rule(Record):
    call: Call  # a form, as are the next two
    first: tuple[Call, ...] = Field(default=(), max_length=10)
    instead: Call | None = None
    cases: tuple[Case, ...] = (Case(),)  # any one of them is enough
    says: str | None = Field(default=None, max_length=1000)  # in place of the usual statement
    hint: str | None = Field(default=None, max_length=1000)  # in place of the usual explanation
    held: int = 0  # the states in which it was tried
    evidence: tuple[RuleTest, ...] = ()

    @property
    def any_tool(self) -> bool:
        """Whether the rule is written in the words of a command, though its tool is not a game's."""
        if command_of(self.call, any_tool=True) is not None:
            return command_of(self.call) is None and is_worded(self.call)
        facts = (fact for case in self.cases for fact in (*case.when, *case.unless))
        return any('"' in fact and not fact.startswith(ANSWER) for fact in facts)  # only a command is named in quotes

    def read(self, rejection: Rejection) -> Rejection:
        """The rejection, divided into form and values as this rule's own call is."""
        return rejection.as_commands if self.any_tool else rejection

    def fits(self, rejection: Rejection) -> bool:
        if rejection.call.tool != self.call.tool:
            return False
        rejection = self.read(rejection)
        return rejection.form == self.call and any(case.fits(rejection.facts) for case in self.cases)

    @property
    def repair(self) -> tuple[Call, ...]:
        return (*self.first, self.instead or self.call)

    @property
    def statement(self) -> str:
        if self.says is not None:
            return self.says
        first = f" needs {', then '.join(map(named, self.first))} first" if self.first else ""
        written = f" must be written {named(self.instead)}" if self.instead else ""
        return f"{named(self.call)}{' and'.join(filter(None, [written, first]))}."

    def explain(self, values: Values) -> str:
        steps: list[Any] = [quoted(fill(form, values)) for form in self.repair]
        if self.hint is not None:
            names = {name: json.dumps(value, ensure_ascii=False) for name, value in values.items()}
            given = names | {"next": steps[0], "steps": ", then ".join(steps)}
            return str(fill(Call(tool="", arguments={"text": self.hint}), given).arguments["text"])
        verb = verb_for(self.call)
        return f"First {verb} {', then '.join(steps)}." if self.first else f"Instead {verb} {steps[0]}."
