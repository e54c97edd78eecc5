"""Finding the agent that a name stands for."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Sequence
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from forkyard import prompts
from forkyard.agents.builtin import ErraticAgent, SolutionAgent
from forkyard.agents.harness import definition as harnesses
from forkyard.agents.mixture import Mixture
from forkyard.agents.session import FunctionAgent
from forkyard.agents.strategies import Planning, React, SelfRefine
from forkyard.core.abilities import RunsProgram
from forkyard.core.errors import BadInput
from forkyard.core.protocols import Agent
from forkyard.core.records import digest, suggest
from forkyard.core.tasks import Task
from forkyard.worlds.sources import project_files, prompt_files

_given: dict[str, object] = {}  # agents that a plan was given as objects, by the names that stand for them


def name_of(agent: object) -> str:
    """As `--agent` would name it. One that cannot be imported by that name is found only in this process."""
    kind = agent if hasattr(agent, "__qualname__") else type(agent)
    name = base = f"python:{kind.__module__}:{getattr(kind, '__qualname__', '')}"
    number = 1
    while _given.setdefault(name, agent) != agent:
        number += 1
        name = f"{base}#{number}"
    return name


def needs_working_folder(name: str) -> bool:
    """Whether it, or a part of a mixture, is the user's own code or a definition with a relative path."""
    for part in (part.strip() for part in name.split(",")):
        if ".yaml" in part or ".yml" in part:
            if not Path(part.removeprefix("app:")).expanduser().is_absolute():
                return True
        elif part.startswith(("app:", "python:")):
            return True
    return False


def load_agent(name: str, tasks: Sequence[Task]) -> tuple[Agent, str | None]:
    """The agent and, for the user's own, a hash of the project's files that it uses; for a strategy, of its prompt."""
    if name in _given:
        return _as_agent(name, _given[name]), _revision_of(_given[name])
    if name.startswith("app:"):
        from forkyard.agents.application import definition as applications
        from forkyard.agents.application.agent import ApplicationAgent

        application, folder = applications.read_application(name)
        return ApplicationAgent(name, application, folder), applications.revision(application, folder)
    if not name.startswith("python:") and ("," in name or "=" in name):
        return _mixture(name, tasks)
    file = name.removesuffix(":small")
    if file in harnesses.names() or file.endswith((".yaml", ".yml")):
        from forkyard.agents.harness.agent import HarnessAgent

        definition = harnesses.read_definition(file)
        return HarnessAgent(file, definition, file != name), digest(definition.model_dump(exclude_defaults=True))
    if name.startswith("python:"):
        found, revision = _import(name)
    else:
        known = entry_points(group="forkyard.agents")
        if name not in known.names:
            names = [*sorted(known.names), *harnesses.names()]
            raise BadInput(
                f"no agent is called {name!r}{suggest(name, names)}; use {', '.join(names)}, "
                "a harness's FILE.yaml, python:MODULE:NAME, app:MODULE:NAME or app:FILE.yaml"
            )
        found, revision = known[name].load(), None
        if found in (React, SelfRefine, Planning):
            revision = prompts.fingerprint(found.prompt)
    if found in (SolutionAgent, ErraticAgent):  # the only agents that may see the tasks
        return found(tasks), None
    return _as_agent(name, found), revision


def _revision_of(agent: object) -> str | None:
    file = getattr(inspect.getmodule(agent), "__file__", None)
    return _revision(Path(file)) if file and Path(file).is_file() else None


def _as_agent(name: str, found: Any) -> Agent:
    try:
        agent: Any = found() if inspect.isclass(found) else found
        if inspect.iscoroutinefunction(getattr(agent, "run", None)):
            inspect.signature(agent.run).bind("env", "model", "prefix")
            return cast(Agent, agent)
        inspect.signature(agent).bind("session")
    except TypeError as error:
        raise BadInput(
            f"{name} must be a function of a session, or have `async def run(env, model, prefix)`: {error}"
        ) from None
    return FunctionAgent(agent)


def missing_programs(agent: Agent) -> list[str]:
    """Those that its harnesses need, each with the way to install it."""
    missing = []
    for one in agent.agents.values() if isinstance(agent, Mixture) else [agent]:
        try:
            if isinstance(one, RunsProgram):
                one.check_program()
        except BadInput as error:
            missing.append(str(error))
    return list(dict.fromkeys(missing))


def _mixture(names: str, tasks: Sequence[Task]) -> tuple[Agent, str]:
    weights = {}
    for name, _, weight in (part.strip().partition("=") for part in names.split(",")):
        weight = weight.strip() or "1"
        if name in weights or not weight.isdecimal() or not 0 < int(weight) <= 1000:
            raise BadInput(f"{names}: give each agent once, with a whole weight from 1 to 1,000, as in codex=2,pi=1")
        weights[name.strip()] = int(weight)
    loaded = {name: load_agent(name, tasks) for name in weights}
    revision = digest({name: revision for name, (_, revision) in loaded.items()})
    return Mixture({name: agent for name, (agent, _) in loaded.items()}, weights), revision


def _import(name: str) -> tuple[Any, str | None]:
    source, _, attribute = name.removeprefix("python:").rpartition(":")
    if not source or not attribute:
        raise BadInput(f"{name}: write python:MODULE:NAME, where MODULE is a module or a .py file")
    folder = Path(source).parent if source.endswith(".py") else Path()
    if str(folder.absolute()) not in sys.path:
        sys.path.insert(0, str(folder.absolute()))
    try:
        module = _import_file(Path(source)) if source.endswith(".py") else importlib.import_module(source)
    except Exception as error:
        raise BadInput(f"{name}: {source} could not be imported: {type(error).__name__}: {error}") from None
    if not hasattr(module, attribute):
        raise BadInput(f"{name}: {source} has no {attribute!r}{suggest(attribute, dir(module))}")
    file = getattr(module, "__file__", None)
    return getattr(module, attribute), _revision(Path(file)) if file else None


def _import_file(file: Path) -> ModuleType:
    """Under its own name, unless another module has that already, such as an agent.py from another folder."""
    taken = getattr(sys.modules.get(file.stem), "__file__", None)
    same = file.stem not in sys.modules or (taken and Path(taken).resolve() == file.resolve())
    name = file.stem if same else f"{file.stem}_{digest(file.resolve())}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file.absolute())
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _revision(file: Path) -> str:
    modules = project_files(file, sys.path)
    contents = [path.read_bytes() for path in (*modules, *prompt_files(modules))]
    return digest(contents if len(contents) > 1 else contents[0])
