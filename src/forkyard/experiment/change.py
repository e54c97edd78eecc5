"""What any fix is: layers, another model or agent, or added tasks."""

from pathlib import Path

from forkyard.core.protocols import World
from forkyard.core.records import Record, digest
from forkyard.layers.files import Spec
from forkyard.models.settings import ModelSettings
from forkyard.rollout.manifest import Plan
from forkyard.worlds import added


class Change(Record):
    layers: tuple[Spec, ...] = ()  # around the plan's own
    inner_layers: tuple[Spec, ...] = ()  # between the world and the plan's own
    agent: str | None = None
    model: ModelSettings | None = None
    added_tasks: str | None = None  # a file of them
    name: str = ""  # of the folders of its runs; by default a hash

    @property
    def folder(self) -> str:
        behaviour = self.model and self.model.behaviour
        return self.name or digest([self.model_dump(exclude={"model"}), behaviour])

    def applied_to(self, plan: Plan) -> Plan:
        options = plan.options | {added.OPTION: self.added_tasks} if self.added_tasks else plan.options
        layers = (*self.inner_layers, *plan.layers, *self.layers)
        agent, model = self.agent or plan.agent, self.model or plan.model
        return plan.model_copy(update={"layers": layers, "agent": agent, "model": model, "options": options})

    async def world_of(self, world: World) -> World:
        if not self.added_tasks:
            return world
        return await added.with_tasks(world, added.read_added(Path(self.added_tasks)))

    def then(self, other: "Change") -> "Change":
        """Both changes, with `other` made second."""
        return Change(
            layers=(*self.layers, *other.layers),
            inner_layers=(*other.inner_layers, *self.inner_layers),
            agent=other.agent or self.agent,
            model=other.model or self.model,
            added_tasks=other.added_tasks or self.added_tasks,
        )


NO_CHANGE = Change(name="bare")
