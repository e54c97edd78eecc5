"""Trying a change for the price of one reply at each probe, where an episode would take many."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from forkyard.core.abilities import resumes
from forkyard.core.episodes import Action, Episode, Reply, Role
from forkyard.core.errors import BadInput
from forkyard.core.messages import ToolCall, Usage
from forkyard.core.protocols import Model
from forkyard.core.records import Record, Versioned, digest
from forkyard.experiment.change import Change
from forkyard.experiment.experiment import Experiment
from forkyard.files.records import read_record, write_record
from forkyard.improve.probes import Probe
from forkyard.rollout.config import RolloutConfig, open_config
from forkyard.rollout.edited import Move, moves_of
from forkyard.rollout.runner import Runner
from forkyard.rollout.schedule import each

FOLDER = "screening"
RIGHT, HARMLESS, WRONG = 1, 0.5, 0


class ProbeResult(Record):
    score: float | None  # None after an error
    actions: tuple[Action, ...] = ()
    usage: dict[Role, Usage] = {}
    layer_error: str | None = None


class ProbeResults(Versioned):
    """One change's, by probe."""

    results: dict[str, ProbeResult] = {}


class Screened(Record):
    gain: float | None  # in the mean score, over the same probes without the change. None if none could be played
    broken: str | None = None  # the error of one of its layers
    results: tuple[ProbeResult, ...] = ()  # in the order of the probes

    @property
    def survives(self) -> bool:
        return not self.broken and (self.gain is None or self.gain > 0)


def stored_probes(folder: Path) -> list[ProbeResult]:
    files = sorted((folder / FOLDER).glob("*.json"))
    return [result for file in files for result in read_record(file, ProbeResults, "screening").results.values()]


@dataclass
class Screen:
    """The probes were chosen as failures, so the agent is asked at them again without the change too."""

    experiment: Experiment
    run: Path  # that the probes are from
    probes: Sequence[Probe]
    _read: set[Path] = field(default_factory=set)

    async def __call__(self, change: Change) -> Screened:
        if not (resumes(self.experiment.prepared.agent) or self.experiment.plan.model):
            return Screened(gain=None, results=(ProbeResult(score=None),) * len(self.probes))
        try:
            after = await self.results(change)
        except BadInput as error:  # as from a layer's settings, or code that does not load
            return Screened(gain=None, broken=str(error))
        broken = next((result.layer_error for result in after if result.layer_error), None)
        if broken:
            return Screened(gain=None, broken=broken)
        pairs = zip(await self.results(Change()), after, strict=True)
        gains = [new.score - old.score for old, new in pairs if new.score is not None and old.score is not None]
        return Screened(gain=fmean(gains) if gains else None, results=tuple(after))

    async def results(self, change: Change) -> list[ProbeResult]:
        experiment = self.experiment
        whole = experiment.kept.then(change)
        file = experiment.folder / FOLDER / f"{digest([self.run.name, whole.folder])}.json"
        known = dict(read_record(file, ProbeResults, "screening").results) if file.exists() else {}
        known = {
            key: result
            for key, result in known.items()
            if result.score is not None or result.layer_error or file in self._read
        }
        self._read.add(file)  # an earlier command's errors are tried again, once
        missing = [probe for probe in self.probes if probe.key not in known]
        if missing:
            plan = whole.applied_to(experiment.plan)
            models: dict[Role, Model] = {"agent": experiment.models.open(plan.model)} if plan.model else {}
            async with open_config(plan, experiment.prepared.agent, models) as config:

                async def one(probe: Probe) -> None:
                    experiment.budget.check()
                    known[probe.key] = await self._play(probe, config)
                    write_record(file, ProbeResults(results=known))
                    experiment.budget.pay(plan, known[probe.key].usage)
                    experiment.budget.probes += 1
                    experiment.progress("screening", len(known), len(self.probes), "")

                await each(missing, one, plan.concurrency)
        return [known[probe.key] for probe in self.probes]

    async def _play(self, probe: Probe, config: RolloutConfig) -> ProbeResult:
        runner = Runner(self.experiment.world)
        played = await runner.one_reply(probe.task, probe.episode, probe.turn, config)
        usage: dict[Role, Usage] = {role: used for role, used in played.usage.items() if used != Usage()}
        if played.error:
            layer_error = played.error.message if played.error.by_layer else None
            return ProbeResult(score=None, usage=usage, layer_error=layer_error)
        actions = tuple(step.action for step in played.steps if step.turn == probe.turn)
        return ProbeResult(score=await _score(runner, probe, played, config), actions=actions, usage=usage)


async def _score(runner: Runner, probe: Probe, played: Episode, config: RolloutConfig) -> float:
    """Right if the reply stands in for the next of the calls that pass, and harmless if those still pass after it."""
    new = [step for step in played.steps if step.turn == probe.turn]
    if not new or any(step.observation.rejected for step in new):
        return WRONG
    if new[-1].observation.ended_by in ("agent", "user", "world"):
        return RIGHT if played.outcome == "pass" else WRONG
    made = [one.action for step in new for one in step.below if isinstance(one.action, ToolCall)]
    wanted = [(call.name, call.arguments) for call in probe.rest]
    if made and all((call.name, call.arguments) in wanted[: len(made)] for call in made):
        return RIGHT
    if played.own_tools:  # whose replays are slow
        wrote = any(one.changes for step in new for one in step.below)
        return HARMLESS if not wrote else RIGHT if all((c.name, c.arguments) in wanted for c in made) else WRONG

    async def passes_with(calls: Sequence[ToolCall]) -> bool:
        actions: list[Action] = [*calls, Reply(text="\n".join(probe.task.says))]
        moves = [*moves_of(played), *(Move(action, probe.turn + 1) for action in actions)]
        return (await runner.replay_edited(probe.task, played, moves, config)).outcome == "pass"

    left = list(probe.rest)
    for call in made:
        left = _without_one(left, call)
    if len(left) < len(probe.rest) and await passes_with(left):
        return RIGHT
    return HARMLESS if await passes_with(probe.rest) else WRONG


def _without_one(calls: list[ToolCall], made: ToolCall) -> list[ToolCall]:
    """The call that `made` stands in for: the same one, or else the first of its tool."""
    alike = [index for index, call in enumerate(calls) if call.name == made.name]
    index = next((index for index in alike if calls[index].arguments == made.arguments), alike[0] if alike else None)
    return [call for place, call in enumerate(calls) if place != index]
