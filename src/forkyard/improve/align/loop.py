"""`align`: rounds of playing, analysing and gating, and then the best version on the test split."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from forkyard.core.errors import BadInput
from forkyard.core.protocols import Progress
from forkyard.core.tasks import Task
from forkyard.experiment.designer import Designer
from forkyard.experiment.evaluation import prepare
from forkyard.experiment.experiment import OutOfMoney, open_experiment
from forkyard.experiment.splits import FEWEST, divide, held_out_split
from forkyard.files.records import write_record
from forkyard.improve.align.analyzer import hypothesise
from forkyard.improve.align.induction import analyse, grammar_of
from forkyard.improve.align.measuring import Bench, episodes
from forkyard.improve.align.optimizer import optimise
from forkyard.improve.align.records import FILE, RESULT, Alignment, Effort, Version, spec_of
from forkyard.improve.align.soundness import SoundnessCheck
from forkyard.improve.align.states import Trace
from forkyard.layers.files import write_layers
from forkyard.layers.interface.layer import Interface
from forkyard.layers.interface.rules import Rule
from forkyard.models.settings import ModelSettings
from forkyard.rollout.manifest import Plan
from forkyard.rollout.replay import Diverged
from forkyard.worlds.registry import folders_of


async def align(
    plan: Plan,
    out: str | Path,
    effort: Effort | None = None,
    designer: ModelSettings | None = None,
    progress: Progress = lambda *_: None,
) -> Alignment:
    """It learns from the plan's tasks, by default the train split. The same `out` resumes."""
    effort, plan = (
        effort or Effort(),
        plan.model_copy(update={"split": plan.split or (None if plan.tasks else "train")}),
    )
    async with open_experiment(plan, Path(out)) as experiment:
        learning, aside = divide(experiment, ())
        if len(learning) < 2:
            raise BadInput(
                f"align needs {FEWEST + 2} training tasks: {FEWEST} to set aside, and two to learn from. "
                f"There are {len(learning) + len(aside)}; write more, or try the bundled world `depot`"
            )
        others = [{"agent": agent} for agent in effort.agents] + [{"model": model} for model in effort.models]
        for changes in others:
            prepare(experiment.plan.model_copy(update=changes), experiment.world)
        gate, bench = await SoundnessCheck.of(experiment.world, [*learning, *aside]), Bench(experiment, progress)
        rounds = _Rounds(
            bench, gate, learning, aside, effort, await Designer.at(experiment, designer) if designer else None
        )
        result = Alignment(set_aside=tuple(task.id for task in aside))
        try:
            result = result.model_copy(update={"stopped": await rounds.run()})
            best = rounds.best
            if best:
                result = result.model_copy(update=await _test(bench, best, others))
        except OutOfMoney:
            result, bench.complete = result.model_copy(update={"stopped": "the cost limit was reached"}), False
        except Diverged as error:
            result, rounds.best = result.model_copy(update={"stopped": str(error)}), None
        best = rounds.best
        if best:
            _write(experiment.folder / FILE, best)
        reason = "no version passed the gate" if rounds.versions else result.stopped
        found = {"file": str(experiment.folder / FILE), "kept": best.version} if best else {"reason": reason}
        attempts = sum(played.planned for played in bench.reports.values())
        work = {"attempts": attempts, "cost": experiment.cost, "complete": bench.complete}
        result = result.model_copy(
            update=found | work | {"versions": tuple(rounds.versions), "guards": tuple(sorted(rounds.guards))}
        )
        write_record(experiment.folder / RESULT, result)
        return result


def _write(file: Path, interface: Interface) -> None:
    """A person may have edited or approved an earlier one, so that is put aside."""
    new = file.with_suffix(".new")
    write_layers(new, [spec_of(interface)])
    if file.exists() and file.read_bytes() != new.read_bytes():
        file.rename(next(p for n in count(1) if not (p := file.with_suffix(f".{n}.yaml")).exists()))
    new.replace(file)


async def _test(bench: Bench, best: Interface, others: Sequence[dict[str, Any]]) -> dict[str, object]:
    tests = held_out_split(bench.experiment.world)
    if not tests:
        return {}
    transfers = tuple([await bench.transfer(tests, best, **changes) for changes in ({}, *others)])
    failed = [trace for trace in bench.traces(await bench.play("test", tests, None)) if not trace.passed]
    explained = sum(any(best.explain(state.rejection) for state in trace.states()) for trace in failed)
    return {"transfers": transfers, "explained_failures": explained, "other_failures": len(failed) - explained}


@dataclass
class _Rounds:
    """Each plays under the latest sound version, accepted or not: a chain of rules may help only once it is whole."""

    bench: Bench
    gate: SoundnessCheck
    learning: Sequence[Task]
    aside: Sequence[Task]
    effort: Effort
    designer: Designer | None
    versions: list[Version] = field(default_factory=list)
    guards: set[str] = field(default_factory=set)
    traces: list[Trace] = field(default_factory=list)
    best: Interface | None = None

    async def run(self) -> str:
        """Why it stopped."""
        latest, world = Interface(), self.bench.experiment.world
        for _ in range(self.effort.rounds):
            run = await self.bench.play("learning", self.learning, latest if self.versions else None)
            new = self.bench.traces(run)
            self.traces += new
            if all(trace.passed for trace in new):
                return "no attempt failed" if new else "the agent works in the task's sandbox, so it has no steps"
            states = [s for t in self.traces if not t.passed for s in t.states() if not latest.rule_for(s.rejection)]
            if not states:
                return "no failed attempt has a rejected call that is unexplained"
            self.bench.progress("experiments", 0, 1, f"on {len(states)} rejected calls")
            tools = next(episodes(run)).tools
            proposed = await hypothesise(self.designer, world, states, tools) if self.designer else []
            found = await analyse(world, self.traces, states, self.effort.forks, proposed)
            self.guards.update(found.guards)
            grammar = await grammar_of(world, self.traces)
            self.bench.progress("experiments", 1, 1, f"{len(found.rules)} new rules")
            if not found.rules and (latest.forms or not grammar):
                return "no new rule was found"
            candidate = latest.model_copy(update={"rules": _merged(latest.rules, found.rules), **grammar})
            sound = await self._judge(candidate, "experiment")
            if not sound:
                return "a version was unsound"
            latest, hidden = sound, folders_of(self.bench.experiment.plan.world)
            if latest.rules and (gain := self.versions[-1].gain) and gain.after < 1:
                other = await self._judge(latest.model_copy(update={"terse": not latest.terse}), "rewording")
                latest = other if other and self.best is other else latest
            if self.designer and (worded := await optimise(self.designer, latest, self.gate, self.traces, hidden)):
                judged = await self._judge(worded, "designer")
                latest = judged if judged and self.best is judged else latest
        return "the limit of rounds was reached"

    async def _judge(self, interface: Interface, by: str) -> Interface | None:
        """With its number, if it is sound enough to be measured."""
        interface = interface.model_copy(update={"version": len(self.versions) + 1})
        version = await self.bench.judge(interface, by, self.gate, self.aside, self.traces)
        gains = [one.gain.change for one in self.versions if one.gain and not one.rejected]
        if version.gain and not version.rejected and version.gain.change > max(gains, default=0):
            self.best = interface
        self.versions.append(version)
        return interface if version.gain else None


def _merged(old: Sequence[Rule], new: Sequence[Rule]) -> tuple[Rule, ...]:
    """A repair that is found again brings more cases."""
    rules = {repr((rule.call, rule.repair)): rule for rule in old}
    for rule in new:
        key = repr((rule.call, rule.repair))
        known = rules.get(key)
        if known:
            rule = known.model_copy(update={"cases": (*known.cases, *rule.cases), "held": known.held + rule.held})
        rules[key] = rule
    return tuple(rules.values())
