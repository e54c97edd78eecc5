"""A world or an instance around another keeps what that one can do."""

from forkyard import BaseInstance, BaseWorld, Task, ToolCall, open_world
from forkyard.core.abilities import ListsActions, TriesCheats, WarmsUp, ability
from forkyard.rollout.recorder import HasWorkplace
from forkyard.worlds.added import with_tasks
from forkyard.worlds.link import Links
from forkyard.worlds.registry import folders_of, locate
from forkyard.worlds.starts import with_starts


class Able(BaseInstance):
    def wait(self):
        return "Time passes."

    tools = (wait,)

    def checks(self):
        return []

    async def admissible(self):
        return [ToolCall(name="wait", arguments={"in": self.task.id})]

    async def workplace(self, mounts):
        return self


class AbleWorld(BaseWorld):
    def __init__(self):
        self.tasks = [Task(id=id, query=id, solution=[{"tool": "wait"}] * 2) for id in "ab"]
        self.warmed = []

    def start(self, task, seed):
        return Able(task)

    def warm(self, task):
        self.warmed.append(task.id)

    async def cheats(self, task):
        return [f"cheat at {task.id}"]

    async def adopt(self, tasks):
        return tasks, []


async def test_starts_and_added_tasks_keep_every_ability_in_any_order():
    bare = AbleWorld()
    world = await with_starts(await with_tasks(bare, [Task(id="c", query="C.")]), ["a@1"])
    world = await with_tasks(world, [Task(id="d", query="D.")])
    assert [task.id for task in world.tasks] == ["a", "b", "c", "a@1", "d"]
    started = world.tasks[3]
    ability(world, WarmsUp).warm(started)
    assert bare.warmed == ["a"] and await ability(world, TriesCheats).cheats(started) == ["cheat at a"]
    async with world.open(started, 0) as instance, instance.fork() as fork:
        assert (await ability(fork, ListsActions).admissible())[0].arguments == {"in": "a"}
        assert await ability(fork, HasWorkplace).workplace([]) is not await ability(instance, HasWorkplace).workplace(
            []
        )


async def test_a_link_passes_on_the_abilities_of_both_worlds():
    bare = AbleWorld()
    world = Links((await with_starts(bare, ["a@1"]), bare), [("a@1", "b")])
    ability(world, WarmsUp).warm(world.tasks[0])
    assert bare.warmed == ["a", "b"]
    assert await ability(world, TriesCheats).cheats(world.tasks[0]) == ["cheat at a", "cheat at b"]
    async with world.open(world.tasks[0], 0) as instance:
        first = await ability(instance, ListsActions).admissible()
        await instance.step(ToolCall(name="next_task"))
        second = await ability(instance, ListsActions).admissible()
    assert [action.arguments["in"] for action in (*first, *second)] == ["a", "b"]


async def test_a_database_world_with_starts_takes_new_tasks():
    async with open_world("orders", {"starts": "cancel-ada@1"}) as world:
        more = await with_tasks(world, [Task(id="new", query="Hello.", solution=(), says=("Hello",))])
        async with more.open(more.tasks[-1], 0) as instance:
            assert instance.briefing.query == "Hello."


def test_a_kind_says_whether_it_takes_a_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("gym:Taxi-v3", "scienceworld:boil", "miniwob:click-test"):
        assert (locate(name), folders_of(name)) == (name, [])
    assert locate("link:pairs.yaml") == f"link:{tmp_path / 'pairs.yaml'}"
