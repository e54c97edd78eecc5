"""A kind of world in one file: measure out water with jugs that have no marks. See docs/extending.md."""

from forkyard import BaseInstance, BaseWorld, Check, Task, ToolError


class JugTask(Task):
    """A task may have fields of its own, beside `id`, `query`, `solution` and the rest."""

    sizes: dict[str, int]
    goal: int


class Jugs(BaseInstance):
    """One attempt. Its attributes are its state, which a fork copies."""

    instructions = "You have a tap, a drain, and jugs that start empty. Say when you have finished."

    def __init__(self, task: JugTask) -> None:
        super().__init__(task)
        self.sizes = task.sizes
        self.goal = task.goal
        self.litres = dict.fromkeys(task.sizes, 0)

    def fill(self, jug: str) -> str:
        """Fill a jug to the brim."""
        self.require(jug)
        self.litres[jug] = self.sizes[jug]
        return self.describe()

    def empty(self, jug: str) -> str:
        """Pour a jug down the drain."""
        self.require(jug)
        self.litres[jug] = 0
        return self.describe()

    def pour(self, source: str, target: str) -> str:
        """Pour until the source is empty or the target is full."""
        self.require(source)
        self.require(target)
        moved = min(self.litres[source], self.sizes[target] - self.litres[target])
        self.litres[source] -= moved
        self.litres[target] += moved
        return self.describe()

    tools = (fill, empty, pour)

    def checks(self) -> list[Check]:
        measured = self.goal in self.litres.values()
        return [Check(kind="jugs", subject=f"a jug holds {self.goal} litres", passed=measured)]

    def require(self, jug: str) -> None:
        if jug not in self.sizes:
            raise ToolError(f"the jugs are {', '.join(self.sizes)}")

    def describe(self) -> str:
        return ", ".join(f"{jug} holds {litres}" for jug, litres in self.litres.items())


class JugWorld(BaseWorld):
    """What pyproject.toml registers as `jugs`, so that `jugs:FILE` names a world."""

    task_type = JugTask

    def start(self, task: JugTask, seed: int) -> Jugs:
        return Jugs(task)
