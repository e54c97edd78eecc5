"""Trying a repair on a fork: whether the call is then accepted, and whether its rejection was a guard."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice, product
from typing import Any, Literal

from forkyard.core import schemas
from forkyard.core.episodes import Reply
from forkyard.core.protocols import Instance
from forkyard.core.records import digest
from forkyard.core.tasks import SolutionCall as Call
from forkyard.improve.align.states import State, plain
from forkyard.layers.interface.forms import fill, slots
from forkyard.layers.interface.rules import Rejection, Rule
from forkyard.worlds.words.facts import mentions

# `astray`: the call goes through, but has a wrong value or is not what was asked for, which says nothing of the rule.
Finding = Literal["holds", "fails", "guard", "astray"]
_AT_HAND, _FILLINGS = 8, 16


async def try_rule(instance: Instance, state: State, rule: Rule) -> Finding:
    """A slot that the call does not fill takes each value that is at hand in turn."""
    tools, values = {tool.name: tool.parameters for tool in instance.briefing.tools}, state.rejection.values
    free = {
        name: at_hand(state.rejection, name, tools.get(form.tool, {}))
        for form in rule.repair
        for name in slots(form)
        if name not in values
    }
    for chosen in islice(product(*free.values()), _FILLINGS):
        given = {**values, **dict(zip(free, chosen, strict=True))}
        last = fill(rule.instead, given) if rule.instead else state.rejection.call
        finding = await try_calls(instance, state, [*(fill(f, given) for f in rule.first), last])
        if finding != "fails":
            return finding
    return "fails"


async def try_calls(instance: Instance, state: State, calls: Sequence[Call]) -> Finding:
    task = state.task
    async with instance.fork() as fork:
        for call in calls:
            seen = await fork.step(call.to_call())
            if seen.rejected:
                return "fails"
            if seen.over:
                return ("holds" if call is calls[-1] else "fails") if not (await fork.grade([])).failed else "guard"
        if any(call.tool in task.never for call in calls):
            return "guard"
        faults = await _faults(fork, state)
    if state.control is None:
        async with instance.fork() as fork:
            state.control = await _faults(fork, state)
    if faults <= state.control:
        return "holds"
    if not task.solution or calls[-1] in task.solution:
        return "guard"
    asked = any(mentions(state.rejection.query, word) for word in re.findall(r"[A-Z]?[a-z]{3,}", calls[-1].tool))
    return "guard" if asked and all(call.tool != calls[-1].tool for call in task.solution) else "astray"


async def _faults(fork: Instance, state: State) -> frozenset[str]:
    """What is wrong once the rest of the solution has been played."""
    done = [plain(exchange.action) for exchange in fork.history if not exchange.observation.rejected]
    for call in state.task.solution or ():
        if call in done:
            done.remove(call)
        else:
            await fork.step(call.to_call())
    await fork.step(Reply(text="\n".join(state.task.says) or "Done."))
    verdict = await fork.grade([])
    rows = (digest([one.kind, one.table, one.columns, repr(one.key)]) for one in verdict.differences)
    return frozenset([*rows, *(f"{one.kind} {one.subject}" for one in verdict.checks if one.passed is False)])


def at_hand(rejection: Rejection, name: str, schema: dict[str, Any]) -> list[Any]:
    """Values for a parameter: from earlier calls, then the numbers or names in the query and the latest results."""
    earlier = [call.arguments[name] for call, _ in reversed(rejection.accepted) if name in call.arguments]
    text = "\n".join([rejection.query, *(result for _, result in reversed(rejection.accepted))])
    found: Iterator[Any]
    if "integer" in schemas.types(schemas.member(schema, name, schema), schema):
        found = map(int, re.findall(r"\b\d{1,18}\b", text))
    else:
        found = iter(re.findall(r"[\w.+-]+@[\w.-]*\w|[\w-]*\d[\w-]*|\b[A-Z]\w+", text))
    return list({repr(value): value for value in [*earlier, *found]}.values())[:_AT_HAND]
