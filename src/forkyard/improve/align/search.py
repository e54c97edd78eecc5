"""With no model: the short sequence of other calls, or the change of form, after which a rejected call is accepted."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, permutations, product
from typing import Any

from forkyard.core import schemas
from forkyard.core.abilities import ListsActions, ability
from forkyard.core.protocols import Instance
from forkyard.core.tasks import SolutionCall as Call
from forkyard.improve.align.experiments import at_hand, try_calls
from forkyard.improve.align.states import State, plain
from forkyard.layers.interface.forms import CHANGES, command_of, fill, split
from forkyard.layers.interface.rules import Rejection, Rule
from forkyard.worlds.words.facts import mentions

_DEPTH, _PER_TOOL = 3, 6


@dataclass
class RepairSearch:
    instance: Instance
    state: State
    known: Sequence[Call]  # that were accepted in other episodes, those of passes first
    budget: int  # forks
    guards: list[Sequence[Call]] = field(default_factory=list)

    async def run(self) -> Rule | None:
        """Breadth first, except that a call which a step has just made possible is followed at once."""
        queue, seen, refused = deque[tuple[Call, ...]]([()]), set[frozenset[str]](), list[Call]()
        unrelated = list[Call]()  # listed commands about other things, which are tried last and alone
        while (queue or unrelated) and self.budget > 0:
            alone = not queue
            path = (unrelated.pop(),) if alone else queue.popleft()
            self.budget -= 1
            async with self.instance.fork() as fork:
                results = [await fork.step(call.to_call()) for call in path]
                if any(result.rejected or result.over for result in results):
                    if len(path) == 1:
                        refused += path
                    continue
                listed = await admissible(fork)
                last = await self._accepted(fork, listed)
            finding = await try_calls(self.instance, self.state, [*path, last]) if last else "fails"
            if last and finding != "fails":
                if finding == "holds":
                    return generalise(self.state.rejection, path, last) if path or last != self.call else None
                if finding == "guard":
                    self.guards.append((*path, last))
                continue
            if not path and command_of(self.call) is not None:
                related = self._steps(listed)
                # A numbered thing, such as `shelf 3`, is another in the next task, so it can be in no rule.
                unrelated = [c for c in listed or () if c not in related and not re.search(r"\d", str(command_of(c)))]
            for step in self._steps(listed) if len(path) < _DEPTH and not alone else ():
                longer = (*path, step)
                key = frozenset(map(repr, longer))
                if step in path or key in seen:
                    continue
                seen.add(key)
                if path and step in refused:
                    queue.appendleft(longer)
                else:
                    queue.append(longer)
        return None

    @property
    def call(self) -> Call:
        return self.state.rejection.call

    @property
    def _is_of_a_known_form(self) -> bool:
        return any(split(other)[0] == self.state.rejection.form for other in self.known)

    async def _accepted(self, fork: Instance, listed: Sequence[Call] | None) -> Call | None:
        """A rejected call changes nothing, so one fork serves for them all."""
        for call in [self.call, *self._rewordings(listed)]:
            if not (await fork.step(call.to_call())).rejected:
                return call
        return None

    def _rewordings(self, listed: Sequence[Call] | None) -> Iterator[Call]:
        call, values = self.call, list(self.state.rejection.values.values())
        text = command_of(call)
        if text is not None:
            if not self._is_of_a_known_form:
                for other in self._commands(listed):
                    same_verb = str(command_of(other)).split()[:1] == text.split()[:1]
                    if list(split(other)[1].values()) == values and (same_verb or len(values) > 1):
                        yield other
            return
        for name, value in call.arguments.items():
            for changed in dict.fromkeys(change(value) for change in CHANGES.values() if isinstance(value, str)):
                if changed != value:
                    yield Call(tool=call.tool, arguments=call.arguments | {name: changed})
        for tool in (tool for tool in self.instance.briefing.tools if tool.name == call.tool):
            for name in sorted(tool.parameters.get("properties", {}).keys() - call.arguments.keys()):
                if "boolean" in schemas.types(schemas.member(tool.parameters, name, tool.parameters), tool.parameters):
                    yield Call(tool=call.tool, arguments=call.arguments | {name: True})

    def _commands(self, listed: Sequence[Call] | None) -> Iterator[Call]:
        """Those that name nothing but what the rejected one does."""
        values = list(self.state.rejection.values.values())
        if listed is not None:
            for call in listed:
                named = set(split(call)[1].values())
                if named and named <= set(values):
                    yield call
            return
        for form, own in {repr(split(call)[0]): split(call) for call in self.known}.values():
            for chosen in islice(permutations(values, len(own)), _PER_TOOL):
                yield fill(form, dict(zip(own, chosen, strict=True)))

    def _steps(self, listed: Sequence[Call] | None) -> list[Call]:
        if command_of(self.call) is not None:
            return [call for call in self._commands(listed) if call != self.call]
        steps = list(listed or ())
        for tool in self.instance.briefing.tools if listed is None else ():
            names = tool.parameters.get("required", ())
            fillings = product(*(self._choices(tool.name, tool.parameters, name) for name in names))
            steps += [
                Call(tool=tool.name, arguments=dict(zip(names, f, strict=True))) for f in islice(fillings, _PER_TOOL)
            ]
        return [step for step in steps if step.tool != self.call.tool]

    def _choices(self, tool: str, schema: dict[str, Any], name: str) -> list[Any]:
        if name in self.call.arguments:
            return [self.call.arguments[name]]
        part = schemas.member(schema, name, schema)
        choices = [value for branch in schemas.branches(part, schema) for value in branch.get("enum", ())]
        if choices:
            return choices
        if "boolean" in schemas.types(part, schema):
            return [True, False]
        elsewhere = [call.arguments[name] for call in self.known if call.tool == tool and name in call.arguments]
        values = [*elsewhere[:1], *self.call.arguments.values(), *at_hand(self.state.rejection, name, schema)]
        return list({repr(value): value for value in values}.values())


async def admissible(instance: Instance) -> list[Call] | None:
    """None where the world does not list its actions."""
    listing = ability(instance, ListsActions)
    actions = await listing.admissible() if listing else ()
    return list(filter(None, map(plain, actions))) or None


def generalise(rejection: Rejection, first: Sequence[Call], last: Call) -> Rule:
    """A value of the rejected call becomes its slot, and one that the agent had been shown a slot of its own."""
    shown = "\n".join([rejection.query, *(f"{call.arguments} {text}" for call, text in rejection.accepted)])

    def slot(name: str, value: Any) -> Any:
        for own, given in sorted(rejection.values.items(), key=lambda item: item[0] != name):
            if value == given and type(value) is type(given):
                return f"{{{own}}}"
            how = isinstance(given, str) and next((k for k, f in CHANGES.items() if f(given) == value), None)
            if how:
                return f"{{{own}|{how}}}"
        return f"{{{name}}}" if name and name not in rejection.values and mentions(shown, str(value)) else value

    def form_of(call: Call) -> Call:
        form, values = split(call)
        if command_of(call) is None:
            return Call(tool=call.tool, arguments={name: slot(name, value) for name, value in sorted(values.items())})
        return fill(form, {name: slot("", value) for name, value in values.items()})

    instead = None if last == rejection.call else form_of(last)
    return Rule(call=rejection.form, first=tuple(map(form_of, first)), instead=instead)
