"""The kept interface on the test split, with the agent that it was learnt from and with others."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from forkyard.core.messages import Usage
from forkyard.core.records import digest
from forkyard.experiment.change import Change
from forkyard.experiment.experiment import Experiment
from forkyard.improve.align.records import Figures, Transfer, change_of
from forkyard.improve.align.states import traces_of
from forkyard.layers.interface.layer import Interface
from forkyard.rollout.store import episodes_of
from forkyard.scores.comparison import pairing_of


async def on_test_split(experiment: Experiment, interface: Interface, others: Sequence[Change]) -> dict[str, object]:
    """Those fields of an Alignment. Each of `others` changes the agent or the model."""
    if not experiment.splits.test:
        return {}
    transfers = [await _transfer(experiment, interface, player) for player in (None, *others)]
    bare = await experiment.run_split("test", experiment.baseline, experiment.splits.test)
    failed = [trace for trace in traces_of(bare, experiment.world, experiment.plan.seed) if not trace.passed]
    explained = sum(any(interface.explain(state.rejection) for state in trace.states()) for trace in failed)
    return {"transfers": tuple(transfers), "explained_failures": explained, "other_failures": len(failed) - explained}


async def _transfer(experiment: Experiment, interface: Interface, player: Change | None) -> Transfer:
    runs = []
    for change in (experiment.baseline, change_of(interface)):
        if player:
            who = digest([player.agent, player.model and player.model.behaviour])
            change = change.then(player).model_copy(update={"name": f"{change.name}-{who}"})
        runs.append(await experiment.run_split("test", change, experiment.splits.test))
    before, after = runs
    plan = change.applied_to(experiment.plan)
    return Transfer(
        agent=plan.agent,
        model=plan.model.name if plan.model else None,
        before=_figures(experiment, before),
        after=_figures(experiment, after),
        gain=pairing_of(before, after).shift,
    )


def _figures(experiment: Experiment, run: Path) -> Figures:
    played = experiment.reports[run]
    graded = [episode for episode in episodes_of(run) if episode.verdict]
    usages = [episode.usage.get("agent", Usage()) for episode in graded]
    return Figures(
        success=played.pass_at_1 or 0,
        invalid_rate=played.invalid_rate,
        tokens=fmean(usage.input + usage.output for usage in usages),
        seconds=fmean(episode.seconds for episode in graded),
    )
