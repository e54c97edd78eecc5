"""Passing episodes with one seeded mistake each, for `bench_explain.py`. It shares no code with `explain`.

An episode starts as a task's solution and is made an agent's own, for as long as it passes: free text in other words,
no null arguments, two calls swapped, some look-ups skipped, and other look-ups and rejected calls put in. It uses a
generated key only once a call has returned it. A plant is kept only if it fails.
"""

import json
import random
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, timedelta
from itertools import combinations, permutations
from typing import Any, NamedTuple

from forkyard import Env, Reply, Step, Task, ToolCall, World

LOOK_UP = re.compile(r"(^|[_ ])(get|check|search|find|list|lookup|validate|verify)_")
FREE_TEXT = {"body", "description", "details", "note", "reason", "subject", "summary"}
NAMING = re.compile(r"(^|_)(id|email|reference|code|sku)$")
Place = tuple[str, ...]  # of a value in a call's arguments


class Key(NamedTuple):
    """Whatever the solution's call with this number returns under this name."""

    call: int
    name: str


@dataclass(frozen=True, eq=False)
class Call:
    tool: str
    arguments: dict[str, Any]
    number: int | None = None  # in the solution

    @property
    def looks_up(self) -> bool:
        return bool(LOOK_UP.search(f"{self.tool} {self.arguments.get('action')}"))

    def having(self, values: dict[Place, Any]) -> "Call":
        """None leaves an argument out."""
        arguments: dict[str, Any] = {}
        for (*parents, name), value in (leaves(self.arguments) | values).items():
            holder = arguments
            for parent in parents:
                holder = holder.setdefault(parent, {})
            holder.update({} if value is None else {name: value})
        return replace(self, arguments=arguments)


@dataclass(frozen=True)
class Plant:
    task: Task
    kind: str  # of the edit that undoes it
    calls: Sequence[Call]
    facts: Sequence[str]
    steps: Sequence[int]  # that are right
    tools: Sequence[str] = ()  # that are right
    place: Place = ()


class UnknownKey(Exception):
    """No agent could make this call, since nothing has returned its key."""


def leaves(data: dict[str, Any], place: Place = ()) -> dict[Place, Any]:
    found = {}
    for name, value in data.items():
        found |= leaves(value, (*place, name)) if isinstance(value, dict) and value else {(*place, name): value}
    return found


def key_name(place: Place, call: Call) -> str:
    """Zendesk calls every table's key `id`, and a user a requester."""
    name = place[-1].replace("requester_id", "user_id")
    return f"{str(call.arguments.get('table')).removesuffix('s')}_id" if name == "id" else name


def returned(step: Step) -> dict[Place, Any]:
    with suppress(ValueError):
        if isinstance(result := json.loads(step.observation.text), dict) and not step.observation.rejected:
            return leaves(result)
    return {}


def keys_made(call: Call, step: Step) -> dict[str, Any]:
    given = {key_name(place, call) for place in leaves(call.arguments)}
    own = {key_name(place, call): value for place, value in returned(step).items() if place[1:] in ((), ("id",))}
    return {name: value for name, value in own.items() if name.endswith("_id") and name not in given}


async def play(env: Env, calls: Sequence[Call], facts: Sequence[str]) -> list[Step]:
    """One call to a reply, and then the facts."""
    steps, keys = [], {}
    for call in calls:
        wanted = {place: value for place, value in leaves(call.arguments).items() if isinstance(value, Key)}
        if any(key not in keys for key in wanted.values()):
            raise UnknownKey
        arguments = call.having({place: keys[key] for place, key in wanted.items()}).arguments
        action = ToolCall(name=call.tool, arguments=arguments)
        steps.append(Step(turn=len(steps), action=action, observation=await env.step(action)))
        keys |= {Key(call.number, name): value for name, value in keys_made(call, steps[-1]).items()}
    reply = Reply(text=" ".join(["That is done.", *(f"Note {fact} here." for fact in facts)]))
    return [*steps, Step(turn=len(steps), action=reply, observation=await env.step(reply))]


def without(calls: Sequence[Call], call: Call) -> list[Call]:
    return [other for other in calls if other is not call]


def put(calls: Sequence[Call], call: Call, at: int) -> list[Call]:
    rest = without(calls, call)
    return [*rest[:at], call, *rest[at:]]


class Planter:
    """For one task. `others` are the calls of the solutions that have its tools."""

    def __init__(self, world: World, task: Task, others: Sequence[Call], dice: random.Random) -> None:
        self.world, self.task, self.others, self.dice = world, task, others, dice
        self.schemas: dict[str, Any] = {}
        self.known: dict[str, Any] = {}  # the values that the solution uses and sees, by name
        self.usual = defaultdict(list)
        for call in others:
            for place, value in leaves(call.arguments).items():
                self.usual[place[-1]] += [] if value is None else [value]

    async def plant(self, kind: str) -> Plant | None:
        """None if this try came to nothing."""
        calls = await self.solution()
        if calls is None or (kind == "move" and not await self.order_matters(calls)):
            return None
        calls = await self.own_way(calls)
        plant = None if calls is None else await getattr(self, kind)(calls)
        return plant if plant and plant.steps and await self.passes(plant.calls, plant.facts) is False else None

    async def run(self, calls: Sequence[Call], facts: Sequence[str]) -> tuple[list[Step], bool | None]:
        async with self.world.open(self.task, 0) as instance:
            self.schemas = {tool.name: tool.parameters for tool in instance.briefing.tools}
            try:
                steps = await play(instance, calls, facts)
            except UnknownKey:
                return [], None
            below = zip(steps, instance.history[-len(steps) :], strict=True)
            return steps, not (
                await instance.grade([step.model_copy(update={"below": (one,)}) for step, one in below])
            ).failed

    async def passes(self, calls: Sequence[Call], facts: Sequence[str] | None = None) -> bool | None:
        return (await self.run(calls, self.task.says if facts is None else facts))[1]

    async def rejects(self, calls: Sequence[Call], call: Call) -> bool:
        steps, _ = await self.run(calls, ())
        return not steps or steps[calls.index(call)].observation.rejected

    async def solution(self) -> list[Call] | None:
        calls = calls_of(self.task)
        steps, passed = await self.run(calls, self.task.says)
        made: dict[tuple[str, str], Key] = {}
        for call, step in zip(list(calls), steps, strict=False):
            used = {place: made.get((key_name(place, call), str(v))) for place, v in leaves(call.arguments).items()}
            calls[call.number] = call.having({place: key for place, key in used.items() if key})
            for place, value in (returned(step) | leaves(calls[call.number].arguments)).items():
                self.known |= {} if value is None else {key_name(place, call): value}
            if not call.looks_up:
                made |= {(name, str(value)): Key(call.number, name) for name, value in keys_made(call, step).items()}
        self.known |= {name: key for (name, _), key in made.items()}
        return calls if passed else None

    def ordered(self, calls: Sequence[Call]) -> list[Call]:
        """The solution's calls whose order may matter."""
        return [call for call in calls if call.number is not None and (self.task.before or not call.looks_up)]

    async def order_matters(self, calls: Sequence[Call]) -> bool:
        for one, other in combinations(self.ordered(calls), 2):
            if await self.passes(put(calls, other, calls.index(one))) is False:
                return True
        return False

    async def own_way(self, calls: list[Call]) -> list[Call] | None:
        dice = self.dice
        for variant in (self.reworded, self.swapped, self.hasty):
            if calls and await self.passes(varied := variant(calls)):
                calls = varied
        for call in dice.sample(calls, min(len(calls), dice.randint(0, 2))):
            slip = self.slip(call)
            if await self.rejects(tried := put(calls, slip, calls.index(call)), slip):
                calls = tried
        look_ups = list(self.look_ups())
        for call in dice.sample(look_ups, min(len(look_ups), dice.randint(2, 6))):
            calls = put(calls, call, dice.randint(0, len(calls)))
        return calls if await self.passes(calls) else None

    def reworded(self, calls: Sequence[Call]) -> list[Call]:
        def texts(call: Call) -> dict[Place, str]:
            free = {p: str(value) for p, value in leaves(call.arguments).items() if p[-1] in FREE_TEXT}
            return {place: f"As asked: {text[:60].lower()}" for place, text in free.items() if " " in text}

        return [call.having(texts(call)) for call in calls]

    def swapped(self, calls: Sequence[Call]) -> list[Call]:
        at = self.dice.randrange(len(calls))
        return put(calls, calls[at], at + 1)

    def hasty(self, calls: Sequence[Call]) -> list[Call]:
        return [call for call in calls if not call.looks_up or self.dice.random() < 0.7]

    def slip(self, call: Call) -> Call:
        """A first try at the call, with a mistyped name for something or an argument short."""
        place, value = self.dice.choice([*leaves(call.arguments).items()] or [(("id",), 0)])
        mistyped = isinstance(value, int | str) and NAMING.search(place[-1])
        return replace(call.having({place: value * 2 if mistyped else None}), number=None)

    def look_ups(self) -> Iterator[Call]:
        """Some that other solutions make, and one of each tool whose arguments can be filled."""
        borrowed = [call for call in self.others if call.looks_up and call.tool != "verify_caller"]
        yield from map(self.adapted, self.dice.sample(borrowed, min(len(borrowed), 6)))
        words = self.task.query.split()
        for tool, schema in self.schemas.items():
            if LOOK_UP.search(tool) and tool != "verify_caller":
                known = {"query": " ".join(words[:6]), "day": "2026-03-17"} | self.known
                options = {
                    name: [known[name]] if name in known else choices(schema["properties"][name]) or self.usual[name]
                    for name in schema.get("required", ())
                }
                if options and all(options.values()):
                    yield Call(tool, {name: self.dice.choice(values) for name, values in options.items()})

    def adapted(self, call: Call) -> Call:
        """Another task's call, about this task's people and things."""
        names = {place: key_name(place, call) for place in leaves(call.arguments) if NAMING.search(place[-1])}
        return replace(
            call.having({p: self.known[name] for p, name in names.items() if name in self.known}), number=None
        )

    def mistaken(self, call: Call) -> tuple[Call, Place] | None:
        """With one value wrong, left out, or given where none should be."""
        given, dice = leaves(call.arguments), self.dice
        places = [place for place in given if place[-1] not in FREE_TEXT or " " not in str(given[place])]
        alike = [leaves(other.arguments) for other in self.others if other.tool == call.tool]
        spare = [(p, v) for p, v in dice.choice(alike).items() if p not in given and v is not None]
        luck = dice.random()
        if spare and luck < 0.15:
            place, wrong = dice.choice(spare)
        elif not places:
            return None
        else:
            place = dice.choice(places)
            value, schema = given[place], self.schemas[call.tool]
            optional = len(place) > 1 or place[0] not in schema.get("required", ())
            near = choices(schema["properties"].get(place[0], {})) if len(place) == 1 else []
            values = [one for one in near or near_misses(value) or self.usual[place[-1]] if one != value]
            if not (values or optional):
                return None
            wrong = None if optional and (luck > 0.8 or not values) else dice.choice(values)
        return call.having({place: wrong}), place

    async def drop(self, calls: list[Call]) -> Plant | None:
        """A write made twice, made wrongly as well as rightly, or that belongs to another task."""
        writes = [call for call in calls if call.number is not None and not call.looks_up]
        extra = self.adapted(self.dice.choice([call for call in self.others if not call.looks_up]))
        if writes and (luck := self.dice.random()) < 0.5:
            own = replace(self.dice.choice(writes), number=None)
            extra = own if luck < 0.2 else (self.mistaken(own) or [own])[0]
        calls = put(calls, extra, self.dice.randint(0, len(calls)))
        if await self.rejects(calls, extra):
            return None
        twins = [call for call in calls if call.tool == extra.tool]
        steps = [calls.index(twin) for twin in twins if await self.passes(without(calls, twin))]
        return Plant(self.task, "drop", calls, self.task.says, steps, [extra.tool])

    async def change(self, calls: list[Call]) -> Plant | None:
        writes = [call for call in calls if call.number is not None and not call.looks_up]
        if not writes or not (found := self.mistaken(right := self.dice.choice(writes))):
            return None
        wrong, place = found
        calls = [wrong if call is right else call for call in calls]
        if await self.rejects(calls, wrong):
            calls = unambiguous(calls, wrong)
        return Plant(self.task, "change", calls, self.task.says, [calls.index(wrong)], [wrong.tool], place)

    async def add(self, calls: list[Call]) -> Plant | None:
        if not (own := [call for call in calls if call.number is not None]):
            return None
        missing = self.dice.choice(own)
        calls = without(unambiguous(calls, missing), missing)
        if await self.passes(calls) is not False:
            return None
        steps = [at for at in range(len(calls) + 1) if await self.passes(put(calls, missing, at))]
        return Plant(self.task, "add", calls, self.task.says, steps, [missing.tool])

    async def move(self, calls: list[Call]) -> Plant | None:
        """One call is put just on the wrong side of another."""
        pairs = list(permutations(self.ordered(calls), 2))
        for one, other in self.dice.sample(pairs, min(len(pairs), 8)):
            right = unambiguous(calls, one, other)
            wrong = put(right, one, right.index(other))
            if await self.passes(wrong) is False:
                moves = [(call, at) for call in (one, other) for at in range(len(wrong))]
                mending = [(call, at) for call, at in moves if await self.passes(put(wrong, call, at))]
                steps = sorted({min(wrong.index(call), at) for call, at in mending})
                return Plant(self.task, "move", wrong, self.task.says, steps, [call.tool for call, _ in mending])
        return None

    async def say(self, calls: list[Call]) -> Plant | None:
        unsaid = self.dice.choice(self.task.says or [None])
        return Plant(self.task, "say", calls, [fact for fact in self.task.says if fact != unsaid], [len(calls)])


def calls_of(task: Task) -> list[Call]:
    plain = [call.model_dump(mode="json") for call in task.solution or ()]
    return [Call(call["tool"], call["arguments"], number) for number, call in enumerate(plain)]


def unambiguous(calls: Sequence[Call], *planted: Call) -> list[Call]:
    """Without the harmless calls of the same tools, since changing one of those would be as good a repair."""
    return [call for call in calls if call.number is not None or all(call.tool != one.tool for one in planted)]


def choices(schema: dict[str, Any]) -> list[Any]:
    return [value for part in (schema, *schema.get("anyOf", ())) for value in part.get("enum", ())]


def near_misses(value: Any) -> list[Any]:
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int | float):
        return [value - 1, value + 1]
    if isinstance(value, str) and re.match(r"\d{4}-\d\d-\d\d", value):
        return [f"{date.fromisoformat(value[:10]) + timedelta(days)}{value[10:]}" for days in (-1, 1)]
    return []


async def plants(world: World, groups: Sequence[Sequence[Task]], kind: str, count: int, seed: int) -> list[Plant]:
    """Each group's tasks have the same tools. No task is tried again before all have been."""
    dice, found = random.Random(f"{seed} {kind}"), []
    pools = [[call for task in group for call in calls_of(task)] for group in groups]
    tasks = [(task, pool) for group, pool in zip(groups, pools, strict=True) for task in group]
    for _ in range(count + 10):
        for task, pool in dice.sample(tasks, len(tasks)):
            if plant := await Planter(world, task, pool, dice).plant(kind):
                found.append(plant)
            if len(found) == count:
                return found
    raise SystemExit(f"only {len(found)} of {count} mistakes to {kind} could be planted")
