"""Forkyard's public Python API. Names load on first use, so the command line and tool workers start fast."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from forkyard.core.version import __version__ as __version__

if TYPE_CHECKING:
    from forkyard.agents.session import Session as Session
    from forkyard.analysis.blame import blame as blame
    from forkyard.analysis.checks import check as check
    from forkyard.analysis.conformance import check_layer as check_layer
    from forkyard.analysis.conformance import check_world as check_world
    from forkyard.analysis.explain.command import explain as explain
    from forkyard.analysis.pool import Criteria as Criteria
    from forkyard.analysis.selection import probe as probe
    from forkyard.analysis.selection import select as select
    from forkyard.analysis.stress import stress as stress
    from forkyard.core.episodes import Briefing as Briefing
    from forkyard.core.episodes import Check as Check
    from forkyard.core.episodes import Exchange as Exchange
    from forkyard.core.episodes import Observation as Observation
    from forkyard.core.episodes import Reply as Reply
    from forkyard.core.episodes import Step as Step
    from forkyard.core.episodes import Verdict as Verdict
    from forkyard.core.errors import AttemptError as AttemptError
    from forkyard.core.errors import BadInput as BadInput
    from forkyard.core.errors import SandboxError as SandboxError
    from forkyard.core.errors import ToolError as ToolError
    from forkyard.core.messages import Message as Message
    from forkyard.core.messages import ToolCall as ToolCall
    from forkyard.core.messages import ToolSpec as ToolSpec
    from forkyard.core.protocols import Agent as Agent
    from forkyard.core.protocols import Env as Env
    from forkyard.core.protocols import Instance as Instance
    from forkyard.core.protocols import Judge as Judge
    from forkyard.core.protocols import Model as Model
    from forkyard.core.protocols import World as World
    from forkyard.core.tasks import Problem as Problem
    from forkyard.core.tasks import SolutionCall as SolutionCall
    from forkyard.core.tasks import Task as Task
    from forkyard.core.tasks import Traits as Traits
    from forkyard.experiment.change import Change as Change
    from forkyard.experiment.evaluation import evaluate as evaluate
    from forkyard.experiment.experiment import Experiment as Experiment
    from forkyard.improve.align.loop import align as align
    from forkyard.improve.align.records import Effort as Effort
    from forkyard.improve.evidence import Evidence as Evidence
    from forkyard.improve.improver import Improver as Improver
    from forkyard.improve.reshape.loop import reshape as reshape
    from forkyard.improve.reshape.records import Aim as Aim
    from forkyard.improve.skills.study import skills as skills
    from forkyard.improve.synthesize.accepting import accept as accept
    from forkyard.improve.synthesize.loop import synthesize as synthesize
    from forkyard.layers.base import Layer as Layer
    from forkyard.layers.base import LayerContext as LayerContext
    from forkyard.layers.files import read_layers as read_layers
    from forkyard.models.settings import ModelSettings as ModelSettings
    from forkyard.rollout.by_hand import open_world as open_world
    from forkyard.rollout.manifest import Plan as Plan
    from forkyard.sandbox.sandbox import Sandbox as Sandbox
    from forkyard.sandbox.spec import Limits as Limits
    from forkyard.scores.comparison import compare as compare
    from forkyard.scores.reliability import report as report
    from forkyard.testing.declaring import as_tests as as_tests
    from forkyard.train.training import run_recipe as run_recipe
    from forkyard.train.value.rerank import rerank as rerank
    from forkyard.wire.sandboxes import open_sandboxes as open_sandboxes
    from forkyard.worlds.base import BaseInstance as BaseInstance
    from forkyard.worlds.base import BaseWorld as BaseWorld
    from forkyard.worlds.database.toolkit import Database as Database
    from forkyard.worlds.database.toolkit import tool as tool
    from forkyard.worlds.kinds import KindTraits as KindTraits
    from forkyard.worlds.replay import replay as replay

_HOMES = {
    "agents.session": ["Session"],
    "analysis.blame": ["blame"],
    "analysis.checks": ["check"],
    "analysis.conformance": ["check_layer", "check_world"],
    "analysis.explain.command": ["explain"],
    "analysis.pool": ["Criteria"],
    "analysis.selection": ["probe", "select"],
    "analysis.stress": ["stress"],
    "core.episodes": ["Briefing", "Check", "Exchange", "Observation", "Reply", "Step", "Verdict"],
    "core.errors": ["AttemptError", "BadInput", "SandboxError", "ToolError"],
    "core.messages": ["Message", "ToolCall", "ToolSpec"],
    "core.protocols": ["Agent", "Env", "Instance", "Judge", "Model", "World"],
    "core.tasks": ["Problem", "SolutionCall", "Task", "Traits"],
    "experiment.change": ["Change"],
    "experiment.evaluation": ["evaluate"],
    "experiment.experiment": ["Experiment"],
    "improve.align.loop": ["align"],
    "improve.align.records": ["Effort"],
    "improve.evidence": ["Evidence"],
    "improve.improver": ["Improver"],
    "improve.reshape.loop": ["reshape"],
    "improve.reshape.records": ["Aim"],
    "improve.skills.study": ["skills"],
    "improve.synthesize.accepting": ["accept"],
    "improve.synthesize.loop": ["synthesize"],
    "layers.base": ["Layer", "LayerContext"],
    "layers.files": ["read_layers"],
    "models.settings": ["ModelSettings"],
    "rollout.by_hand": ["open_world"],
    "rollout.manifest": ["Plan"],
    "sandbox.sandbox": ["Sandbox"],
    "sandbox.spec": ["Limits"],
    "scores.comparison": ["compare"],
    "scores.reliability": ["report"],
    "testing.declaring": ["as_tests"],
    "train.training": ["run_recipe"],
    "train.value.rerank": ["rerank"],
    "wire.sandboxes": ["open_sandboxes"],
    "worlds.base": ["BaseInstance", "BaseWorld"],
    "worlds.database.toolkit": ["Database", "tool"],
    "worlds.kinds": ["KindTraits"],
    "worlds.replay": ["replay"],
}
__all__ = [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"forkyard.{module}"), name)
    raise AttributeError(f"module 'forkyard' has no attribute {name!r}")
