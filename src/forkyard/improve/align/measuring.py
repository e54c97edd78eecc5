"""Playing tasks with an interface and without, under the same seeds."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from forkyard.core.episodes import Episode
from forkyard.core.records import derive, digest
from forkyard.core.tasks import Task
from forkyard.improve.align.records import Figures, Transfer, Version, spec_of
from forkyard.improve.align.soundness import SoundnessCheck
from forkyard.improve.align.states import Trace
from forkyard.improve.playing import Player
from forkyard.layers.interface.layer import Interface
from forkyard.rollout.export import agents_own
from forkyard.rollout.store import read_run
from forkyard.scores.comparison import pairing_of
from forkyard.scores.reliability import report


class Bench(Player):
    async def play(self, side: str, tasks: Sequence[Task], interface: Interface | None, **changes: Any) -> Path:
        """The interface is innermost, so it explains the world and not the other layers."""
        layers = (*([spec_of(interface)] if interface else []), *self.experiment.plan.layers)
        who = f"-{digest([changes.get('agent'), (m := changes.get('model')) and m.behaviour])}" if changes else ""
        name, remark = (interface.content, f"version {interface.version}") if interface else ("bare", "bare")
        return await self.run(side, name + who, remark, tasks, layers=layers, **changes)

    def fault(self, run: Path) -> str | None:
        if self.reports[run].complete:
            return None
        return next((e.error.message for e in episodes(run) if e.error and e.error.by_layer), None)

    async def judge(
        self, interface: Interface, by: str, gate: SoundnessCheck, aside: Sequence[Task], traces: Sequence[Trace]
    ) -> Version:
        rules = tuple(dict.fromkeys(rule.statement for rule in interface.rules))
        version = Version(number=interface.version, by=by, rules=rules, rejected=await gate.fault(interface, traces))
        if version.rejected:
            return version
        before, after = await self.play("set-aside", aside, None), await self.play("set-aside", aside, interface)
        leaks = map(gate.shown_early, episodes(after)) if interface.code else ()
        fault = self.fault(after) or next(filter(None, leaks), None)
        if fault:
            return version.model_copy(update={"rejected": fault})
        paired = pairing_of(before, after)
        fault = paired.harm
        if not fault and paired.interval[0] <= 0:
            fault = "attempts lack a verdict" if paired.bounds else "its gain is within chance"
        return version.model_copy(update={"gain": paired.shift, "rejected": fault})

    async def transfer(self, tests: Sequence[Task], interface: Interface, **changes: Any) -> Transfer:
        before, after = [await self.play("test", tests, one, **changes) for one in (None, interface)]
        plan = self.experiment.plan.model_copy(update=changes)
        model = plan.model.name if plan.model else None
        return Transfer(
            agent=plan.agent,
            model=model,
            before=figures(before),
            after=figures(after),
            gain=pairing_of(before, after).shift,
        )

    def traces(self, run: Path) -> list[Trace]:
        tasks = {task.id: task for task in self.experiment.world.tasks}
        return [
            Trace(
                tasks[e.task],
                derive(self.experiment.plan.seed, e.task, e.attempt),
                _query(e),
                e.exchanges,
                e.outcome == "pass",
            )
            for e in episodes(run)
            if e.verdict and not e.unrecorded
        ]


def episodes(run: Path) -> Iterator[Episode]:
    with read_run(run) as store:
        yield from store.episodes()


def figures(run: Path) -> Figures:
    played, graded = report(run), [episode for episode in episodes(run) if episode.verdict]
    tokens = fmean(used.input + used.output if (used := e.usage.get("agent")) else 0 for e in graded)
    seconds = fmean(episode.seconds for episode in graded)
    return Figures(success=played.pass_at_1 or 0, invalid_rate=played.invalid_rate, tokens=tokens, seconds=seconds)


def _query(episode: Episode) -> str:
    """The last user's message before the agent's first."""
    own = agents_own(episode)
    opening = episode.messages[: own.index(True)] if any(own) else episode.messages
    return next((message.content for message in reversed(opening) if message.role == "user"), "")
