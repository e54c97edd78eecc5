"""The calls of stored episodes and of solutions, each known to be right or wrong, and what guards say of them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from forkyard.agents.builtin import IdleAgent
from forkyard.core.episodes import Episode, Step
from forkyard.core.explanations import Edit, Explained
from forkyard.core.messages import ToolCall
from forkyard.core.tasks import solution_actions
from forkyard.experiment.experiment import Experiment
from forkyard.improve.evidence import Evidence
from forkyard.layers.code.guards import Event, GuardProcess, opening_events, step_events
from forkyard.rollout.config import RolloutConfig
from forkyard.rollout.edited import Move
from forkyard.rollout.export import agents_own
from forkyard.rollout.runner import Runner

Source = Literal["failing attempt", "passing attempt", "solution"]
_KEPT = 3  # of each guard's faults, as examples


@dataclass(frozen=True)
class LabelledCall:
    task: str
    source: Source
    call: ToolCall
    history: Sequence[Event]  # as a guard gets it
    writes: bool
    edit: Edit | None = None  # that drops or changes it, if it is a wrong write


def _writes(step: Step) -> bool:
    return isinstance(step.action, ToolCall) and any(exchange.changes for exchange in step.below)


def _labelled(episode: Episode, source: Source, history: list[Event], edits: dict[int, Edit]) -> Iterator[LabelledCall]:
    """To stop a call that was rejected anyway does neither harm nor good."""
    for index, step in enumerate(episode.steps):
        call = step.action
        if isinstance(call, ToolCall) and not call.by_user and (_writes(step) or not step.observation.rejected):
            yield LabelledCall(episode.task, source, call, tuple(history), _writes(step), edits.get(index))
        if not (isinstance(call, ToolCall) and call.by_user):
            history += step_events(call, step.observation)


def _opening(episode: Episode) -> list[Event]:
    own = agents_own(episode)
    return list(opening_events(episode.messages[: own.index(True)] if any(own) else episode.messages))


def _wrong_steps(episode: Episode, found: Explained) -> dict[int, Edit]:
    """An edit names a reply and a tool. Of several such calls, it means first one that the repaired episode lacks."""
    repaired = [(call.tool, call.arguments) for call in found.calls]
    writes = [
        ((step.action.name, step.action.arguments) in repaired, index, step.turn, step.action.name)
        for index, step in enumerate(episode.steps)
        if isinstance(step.action, ToolCall) and _writes(step)
    ]
    wrong: dict[int, Edit] = {}
    for edit in (edit for edit in found.edits if edit.kind in ("drop", "change")):
        meant = [i for _, i, turn, tool in sorted(writes) if (turn, tool) == (edit.step, edit.tool) and i not in wrong]
        wrong |= dict.fromkeys(meant[:1], edit)
    return wrong


def failing_writes(evidence: Evidence) -> Iterator[LabelledCall]:
    """Of the attempts that have a repair. A write that the repair keeps is right."""
    for episode, found in evidence.failures():
        if found.edits:
            calls = _labelled(episode, "failing attempt", _opening(episode), _wrong_steps(episode, found))
            yield from (one for one in calls if one.writes)


def attempt_calls(evidence: Evidence) -> Iterator[LabelledCall]:
    yield from failing_writes(evidence)
    for episode in evidence.episodes():
        if episode.outcome == "pass" and not (episode.verdict and episode.verdict.cheats):
            yield from _labelled(episode, "passing attempt", _opening(episode), {})


async def solution_calls(experiment: Experiment) -> list[LabelledCall]:
    """Of the tasks to learn from. Where a model plays the user, a solution has none of the user's words."""
    runner, config = Runner(experiment.world), RolloutConfig(IdleAgent(), seed=experiment.plan.seed)
    found: list[LabelledCall] = []
    for task in experiment.splits.train:
        calls = await task.reference()
        if calls:
            moves = [Move(action, 0) for action in solution_actions(calls, ())[:-1]]
            played = await runner.replay_edited(task, Episode(task=task.id, attempt=0), moves, config)
            words = [] if task.user or task.simulator else [{"role": "user", "text": task.query}]
            found += _labelled(played, "solution", words, {})
    return found


@dataclass
class GuardTrial:
    """What one guard did in a replay."""

    wrong: list[LabelledCall] = field(default_factory=list)  # the wrong writes that it stopped
    faults: Counter[str] = field(default_factory=Counter)
    examples: list[tuple[LabelledCall, str]] = field(default_factory=list)  # of its faults, with what it said

    @property
    def holds(self) -> bool:
        return bool(self.wrong) and not self.faults


async def try_guards(process: GuardProcess, calls: Iterable[LabelledCall]) -> dict[str, GuardTrial]:
    trials = {name: GuardTrial() for name in process.names}
    for one in calls:
        for name, answer in (await process.check(one.call, one.history)).items():
            trial = trials[name]
            if answer.text and one.edit:
                trial.wrong.append(one)
            elif answer.text or answer.error:
                trial.faults["errors" if answer.error else "right calls stopped"] += 1
                if len(trial.examples) < _KEPT and all(one.task != other.task for other, _ in trial.examples):
                    trial.examples.append((one, answer.error or answer.text))
    return trials
