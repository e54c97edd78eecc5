"""From the plan that a user gave to the tasks, the agent, the models and the manifest of a run."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from forkyard import prompts
from forkyard.agents.builtin import ScriptedAgent, SolutionAgent
from forkyard.agents.harness.host import has_own_tools
from forkyard.agents.mixture import Mixture
from forkyard.agents.registry import load_agent, needs_working_folder
from forkyard.agents.session import FunctionAgent
from forkyard.core.abilities import needs_model, problems_of
from forkyard.core.episodes import Role
from forkyard.core.errors import BadInput
from forkyard.core.protocols import Agent, World
from forkyard.core.tasks import Task, choose
from forkyard.core.text import listed
from forkyard.core.version import __version__
from forkyard.experiment.budget import Budget
from forkyard.layers.files import Spec, build, checked
from forkyard.models.registry import refuse_unread_by_hosted
from forkyard.models.settings import ModelSettings
from forkyard.rollout.manifest import Manifest, Plan, TaskEntry
from forkyard.worlds import added
from forkyard.worlds.database.tasks import DatabaseTask
from forkyard.worlds.registry import locate

log = logging.getLogger("forkyard")


class Prepared(NamedTuple):
    plan: Plan  # with the models that its tasks need
    tasks: list[Task]
    agent: Agent
    manifest: Manifest


def playable(world: World, split: str | None, ids: Sequence[str]) -> list[Task]:
    tasks = choose(world.tasks, split, ids, world.traits.default_split)
    problems = [str(problem) for problem in problems_of(world, tasks)]
    if problems:
        raise BadInput(listed("the world has problems (`forkyard check` lists them all):", problems))
    return tasks


def refuse_unknown_tasks(layers: Sequence[Spec], world: World) -> None:
    named = {
        id.partition("@")[0] for layer in layers for settings in layer.values() for id in settings.get("tasks", ())
    }
    unknown = named and named - {task.id.partition("@")[0] for task in world.tasks}
    if unknown:
        raise BadInput(f"a layer names the task {min(unknown)!r}, which the world does not have")


def prepare(plan: Plan, world: World) -> Prepared:
    """Check all that needs no model and plays nothing."""
    tasks = playable(world, plan.split, plan.tasks)
    agent, revision = load_agent(plan.agent, tasks)
    if plan.model is None and needs_model(agent):
        raise BadInput(f"the {plan.agent} agent needs --model; --agent solution tries a world without one")
    _refuse_unmetered(plan, agent)
    _refuse_misfits(plan, world, tasks, agent)
    if world.traits.max_steps and "max_steps" not in plan.model_fields_set:
        plan = plan.model_copy(update={"max_steps": world.traits.max_steps})
    plan = plan.model_copy(update={"layers": tuple(map(checked, plan.layers))})
    refuse_unknown_tasks(plan.layers, world)
    plan = plan.with_models(_models(plan, tasks, agent))
    for role, settings in plan.models.items():
        Budget(plan.max_cost).require_price(settings, role)
        refuse_unread_by_hosted(settings)
    stored = plan.with_models({role: settings.stored() for role, settings in plan.models.items()})
    used = [
        *(role for role in plan.models if role != "agent"),
        *{"compact" for s in plan.models.values() if s.by_tokens},
    ]
    manifest = Manifest(
        package=__version__,
        plan=stored.model_copy(update={"world": locate(plan.world), "options": added.located(plan.options)}),
        tasks=tuple(map(TaskEntry.of, tasks)),
        world=dict(world.hashes),
        notes=world.traits.notes,
        keys=world.traits.keys,
        prompts={name: prompts.fingerprint(name) for name in used},
        revisions={plan.agent: revision} if revision else {},
        agent_folder=str(Path.cwd()) if needs_working_folder(plan.agent) else "",
    )
    return Prepared(plan, tasks, agent, manifest)


def _refuse_unmetered(plan: Plan, agent: Agent) -> None:
    """An agent's calls to a model of its own are not seen, and most often they are the bulk of the cost."""
    if not plan.model and "python:" in plan.agent and plan.max_cost is not None:
        raise BadInput(
            f"--max-cost cannot be applied to {plan.agent}, whose model calls Forkyard does not see. "
            "Leave it out, or give a --model, which a function reaches at `session.base_url`"
        )
    for one in agent.agents.values() if isinstance(agent, Mixture) else [agent]:
        if isinstance(one, FunctionAgent):
            one.must_be_metered = plan.max_cost is not None or bool(plan.model and plan.model.price)


def _refuse_misfits(plan: Plan, world: World, tasks: Sequence[Task], agent: Agent) -> None:
    """An agent that cannot play these tasks, or under these layers."""
    by_result = [task.id for task in tasks if isinstance(task, DatabaseTask) and task.result]
    if by_result and isinstance(agent, SolutionAgent):
        raise BadInput(
            f"the {plan.agent} agent has no calls to make, as task {by_result[0]} gives its `result`; "
            "`forkyard check` tries such tasks"
        )
    if world.traits.lacks_tools and not (has_own_tools(agent) or isinstance(agent, ScriptedAgent)):
        raise BadInput(
            f"the world has no tools.py and no `server`, so the {plan.agent} agent could do nothing. "
            "Add one, or give --agent app:..., which brings its own tools"
        )
    for name, layer in map(build, plan.layers) if has_own_tools(agent) else ():
        if not layer.only_text:
            raise BadInput(
                f"the layer {name} cannot apply to an application: it stops, makes or changes calls, and an "
                "application runs its own tools. Only layers that change text can"
            )


def _models(plan: Plan, tasks: Sequence[Task], agent: Agent) -> dict[Role, ModelSettings]:
    """The models that these tasks need. A user's or judge's that was left out is the agent's."""
    models: dict[Role, ModelSettings] = {"agent": plan.model} if plan.model else {}
    needed: dict[Role, bool] = {
        "user": any(task.user for task in tasks) or any("user" in layer for layer in plan.layers),
        "judge": any(task.needs_judge for task in tasks),
    }
    for role in [role for role, need in needed.items() if need]:
        own = plan.models.get(role)
        if own:
            models[role] = own.beside(plan.model)
        elif plan.model:
            log.warning("no --%s-model, so %s plays the %s too; fix one to compare models", role, plan.model.name, role)
            models[role] = ModelSettings(name=plan.model.name).beside(plan.model)
        elif not isinstance(agent, ScriptedAgent):
            raise BadInput(f"some tasks need a {role}: give --{role}-model")
    return models
