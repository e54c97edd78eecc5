"""The `interface` improver: rounds of playing, finding rules by experiment, and gating each version."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from forkyard.agents.harness.host import has_own_tools
from forkyard.experiment.change import Change
from forkyard.experiment.experiment import Experiment
from forkyard.improve.align.analyzer import hypothesise
from forkyard.improve.align.induction import analyse, grammar_of
from forkyard.improve.align.optimizer import optimise
from forkyard.improve.align.records import Effort, Version, change_of
from forkyard.improve.align.soundness import SoundnessCheck
from forkyard.improve.align.states import State, Trace, traces_of
from forkyard.improve.evidence import Evidence
from forkyard.improve.improver import Improver
from forkyard.layers.interface.layer import Interface
from forkyard.layers.interface.rules import Rule
from forkyard.rollout.store import episodes_of
from forkyard.worlds.registry import folders_of


@dataclass
class InterfaceImprover(Improver):
    """Each round plays under the latest sound version, accepted or not: a chain of rules may help only when whole."""

    effort: Effort = field(default_factory=Effort)
    versions: list[Version] = field(default_factory=list)
    guards: set[str] = field(default_factory=set)
    traces: list[Trace] = field(default_factory=list)
    best: Interface | None = None
    stopped: str = "the limit of rounds was reached"

    screened = False

    def estimate(self, experiment: Experiment, evidence: Evidence) -> int | str:
        if has_own_tools(experiment.prepared.agent):
            return "it must call tools by itself, and an application's are its own"
        if experiment.world.traits.free_form and not experiment.world.traits.quick_idle:
            return "its search takes thousands of forks, which are slow in a browser or a terminal"
        if not _unexplained(traces_of(evidence.run, experiment.world, experiment.plan.seed), Interface()):
            return "no failed attempt has a rejected call"
        splits = experiment.splits
        return self.effort.rounds * (len(splits.train) + 2 * len(splits.validation)) * experiment.plan.k

    def propose(self, experiment: Experiment, evidence: Evidence) -> AsyncIterator[Change]:
        return self.rounds(experiment, evidence.run)

    async def rounds(self, experiment: Experiment, baseline: Path) -> AsyncIterator[Change]:
        latest, run = Interface(), baseline
        for _ in range(self.effort.rounds):
            if self.versions:
                run = await experiment.run_split("learning", change_of(latest), experiment.splits.train)
            found = await self._next_version(experiment, latest, run)
            if isinstance(found, str):
                self.stopped = found
                break
            if found is self.best:
                yield change_of(found)
            latest = await self._reworded(experiment, found)
            if latest is self.best and latest is not found:
                yield change_of(latest)

    async def _next_version(self, experiment: Experiment, latest: Interface, run: Path) -> Interface | str:
        """A sound version with the rules that this run's failures show, or why there is none."""
        world = experiment.world
        new = traces_of(run, world, experiment.plan.seed)
        self.traces += new
        if all(trace.passed for trace in new):
            return "no attempt failed" if new else "the agent works in the task's sandbox, so it has no steps"
        states = _unexplained(self.traces, latest)
        if not states:
            return "no failed attempt has a rejected call that is unexplained"
        experiment.progress("experiments", 0, 1, f"on {len(states)} rejected calls")
        proposed = []
        if experiment.designer:
            proposed = await hypothesise(experiment.designer, world, states, next(episodes_of(run)).tools)
        found = await analyse(world, self.traces, states, self.effort.forks, proposed)
        self.guards.update(found.guards)
        grammar = await grammar_of(world, self.traces)
        experiment.progress("experiments", 1, 1, f"{len(found.rules)} new rules")
        if not found.rules and (latest.forms or not grammar):
            return "no new rule was found"
        candidate = latest.model_copy(update={"rules": _merged(latest.rules, found.rules), **grammar})
        return await self.judge(experiment, candidate, "experiment") or "a version was unsound"

    async def _reworded(self, experiment: Experiment, latest: Interface) -> Interface:
        """The same rules in other words, if those do better."""
        gain = self.versions[-1].gain
        if latest.rules and gain and gain.after < 1:
            other = await self.judge(experiment, latest.model_copy(update={"terse": not latest.terse}), "rewording")
            if other and other is self.best:
                latest = other
        if experiment.designer:
            check = SoundnessCheck(experiment.world, await experiment.secrets())
            worded = await optimise(experiment.designer, latest, check, self.traces, folders_of(experiment.plan.world))
            other = worded and await self.judge(experiment, worded, "designer")
            if other and other is self.best:
                latest = other
        return latest

    async def judge(self, experiment: Experiment, interface: Interface, by: str) -> Interface | None:
        """Record it as a version. It comes back with its number if it is sound enough to be measured."""
        interface = interface.model_copy(update={"version": len(self.versions) + 1})
        gain = None
        rejected = await SoundnessCheck(experiment.world, await experiment.secrets()).fault(interface, self.traces)
        if not rejected:
            decision = await experiment.validate(change_of(interface))
            gain, rejected = decision.gain, decision.rejected
        earlier = [version.gain.change for version in self.versions if version.gain and not version.rejected]
        if gain and not rejected and gain.change > max(earlier, default=0):
            self.best = interface
        rules = tuple(dict.fromkeys(rule.statement for rule in interface.rules))
        self.versions.append(Version(number=interface.version, by=by, rules=rules, gain=gain, rejected=rejected))
        return interface if gain else None


def _unexplained(traces: Sequence[Trace], interface: Interface) -> list[State]:
    """The rejected calls of failed attempts that no rule is about."""
    states = (state for trace in traces if not trace.passed for state in trace.states())
    return [state for state in states if not interface.rule_for(state.rejection)]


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
