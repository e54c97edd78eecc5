import random
from contextlib import asynccontextmanager

import pytest

from forkyard import (
    BadInput,
    BaseInstance,
    BaseWorld,
    Check,
    Exchange,
    Layer,
    Observation,
    Task,
    check_layer,
    check_world,
    open_world,
)
from forkyard.layers.files import kinds

SHARED = {}


class Counter(BaseInstance):
    total = 0

    def add(self, amount: int):
        """Add to the total."""
        self.total += amount
        return str(self.total)

    tools = (add,)

    def checks(self):
        return [Check(kind="total", subject="is 3", passed=self.total == 3)]


class Counting(BaseWorld):
    def __init__(self, kind=Counter):
        self.kind = kind
        self.tasks = [Task(id="t", query="Count.", solution=[{"tool": "add", "arguments": {"amount": 1}}] * 3)]

    def start(self, task, seed):
        return self.kind(task)


class Unseeded(Counter):
    def __init__(self, task):
        super().__init__(task)
        self.total = random.getrandbits(60)


class Global(Counter):
    total = property(lambda self: SHARED["total"], lambda self, value: SHARED.update(total=value))

    def __init__(self, task):
        super().__init__(task)
        self.total = 0


class ForkForgets(Counter):
    @asynccontextmanager
    async def fork(self):
        async with super().fork() as child:
            child.total = 0
            yield child


class ForkFollows(Counter):
    """A fork reads the original's total until it has one of its own."""

    own, original = None, None
    total = property(
        lambda self: self.own or (self.original.total if self.original else 0),
        lambda self, value: setattr(self, "own", value),
    )

    @asynccontextmanager
    async def fork(self):
        async with super().fork() as child:
            child.own, child.original = None, self
            yield child


class ForkWritesBack(Counter):
    original = None

    async def step(self, action):
        if self.original:
            self.original.total += 1
        return await super().step(action)

    @asynccontextmanager
    async def fork(self):
        async with super().fork() as child:
            child.original = self
            yield child


class ForgetsRejections(Counter):
    async def step(self, action):
        observation = await super().step(action)
        if observation.rejected:
            self.history.pop()
        return observation


class Raises(Counter):
    async def step(self, action):
        if action.kind == "call" and action.malformed:
            raise KeyError("amount")
        return await super().step(action)


class Lenient(Counter):
    def _try(self, call):
        return Exchange(action=call, observation=Observation(text=super()._try(call).observation.text))


class GradingCounts(Counter):
    def checks(self):
        self.total += 10
        return super().checks()


class Ungradable(Counter):
    def checks(self):
        raise ValueError("no grader")


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (Unseeded, "the same seed gives the same episode: the second time, observation 1"),
        (Global, "attempts never see each other: in another after one attempt has acted"),
        (ForkForgets, "a fork is an independent copy: in a fork, observation 1 is {'text': '1'} and not {'text': '2'}"),
        (ForkFollows, "a fork is an independent copy: in its fork after the original has acted"),
        (ForkWritesBack, "a fork is an independent copy: in the original after a fork has acted"),
        (ForgetsRejections, "the history is right: step 1"),
        (Raises, "a bad call is rejected: on a call of add that is not JSON, it raised KeyError"),
        (Lenient, "a bad call is rejected: a call of an unknown tool was accepted"),
        (GradingCounts, "grading changes nothing: after grading part-way"),
        (Ungradable, "an episode can be played: it raised ValueError: no grader"),
    ],
)
async def test_each_promise_of_a_world_can_be_broken(kind, message):
    assert message in "\n".join(problem.message for problem in await check_world(Counting(kind)))


class KeepsASet(Layer):
    async def start(self, context):
        context.state["seen"] = set()


class RollsDice(Layer):
    async def call(self, call, context):
        return Observation(text=str(random.getrandbits(60)))


class CountsOnItself(Layer):
    _calls: int = 0

    async def start(self, context):
        self._calls = 0

    async def call(self, call, context):
        self._calls += 1
        return Observation(text=str(self._calls))


class CountsBesideTheState(Layer):
    async def call(self, call, context):
        context.count = vars(context).get("count", 0) + 1
        return Observation(text=str(context.count))


class TrustsArguments(Layer):
    async def call(self, call, context):
        return Observation(text=str(call.arguments["amount"]))


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (KeepsASet, "the state is plain data"),
        (RollsDice, "the same seed gives the same episode"),
        (CountsOnItself, "attempts never see each other"),
        (CountsBesideTheState, "a fork is an independent copy"),
        (TrustsArguments, "a bad call raises nothing"),
    ],
)
async def test_each_promise_of_a_layer_can_be_broken(layer, message):
    assert (await check_layer(layer(), Counting()))[0].message.startswith(message)


async def test_a_layer_for_other_tasks_is_not_passed_unseen():
    with pytest.raises(BadInput, match="only to other"):
        await check_layer(KeepsASet(tasks=("other",)), Counting())


SETTINGS = {
    "budget": 2,
    "confirm": "add",
    "examples": [{"query": "Hello.", "reply": "Hello."}],
    "hide": "add",
    "note": "Count aloud.",
    "read_only": "add",
    "setup": {"actions": [{"tool": "add", "arguments": {"amount": 5}}]},
    "user": "angry",
}
NEED_MORE = {"rules", "guards", "skills", "denied", "broken"}  # a sandbox, an embedder or a terminal


@pytest.mark.parametrize("name", sorted(kinds().names - NEED_MORE))
async def test_the_ready_made_layers_conform(name):
    assert await check_layer({name: SETTINGS.get(name)}, Counting()) == []


async def test_the_base_classes_a_database_a_link_and_a_start_conform(tmp_path):
    assert await check_world(Counting()) == []
    async with open_world("orders", {"starts": "cancel-ada@1"}) as world:
        assert await check_world(world, [world.tasks[0], world.tasks[-1]]) == []
    (tmp_path / "link.yaml").write_text("{first: orders, second: orders, pairs: [[cancel-ada, cancel-ada]]}")
    async with open_world(f"link:{tmp_path / 'link.yaml'}") as world:
        assert await check_world(world) == []
