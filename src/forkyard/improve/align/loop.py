"""`align`: the interface improver alone, and then its best version on the test split."""

from pathlib import Path

from forkyard.core.errors import BadInput, Diverged
from forkyard.core.protocols import Progress, no_progress
from forkyard.experiment.change import Change
from forkyard.experiment.opening import for_training, open_experiment
from forkyard.experiment.preparation import prepare
from forkyard.experiment.splits import FEWEST
from forkyard.files.records import write_record
from forkyard.improve.align.records import FILE, RESULT, Alignment, Effort, spec_of
from forkyard.improve.align.rounds import InterfaceImprover
from forkyard.improve.align.transfer import on_test_split
from forkyard.improve.files import replace_layers
from forkyard.models.settings import ModelSettings
from forkyard.rollout.manifest import Plan


async def align(
    plan: Plan,
    out: str | Path,
    effort: Effort | None = None,
    designer: ModelSettings | None = None,
    progress: Progress = no_progress,
) -> Alignment:
    """It learns from the plan's tasks, by default the train split. The same `out` resumes."""
    improver = InterfaceImprover(effort or Effort())
    others = [Change(agent=agent) for agent in improver.effort.agents]
    others += [Change(model=model) for model in improver.effort.models]
    async with open_experiment(for_training(plan), Path(out), progress) as experiment:
        learning, aside, _ = experiment.splits
        if len(learning) < 2:
            raise BadInput(
                f"align needs {FEWEST + 2} training tasks: {FEWEST} to set aside, and two to learn from. "
                f"There are {len(learning) + len(aside)}; write more, or try the bundled world `depot`"
            )
        for other in others:
            prepare(other.applied_to(experiment.plan), experiment.world)
        if designer:
            await experiment.add_designer(designer)
        tested: dict[str, object] = {}
        try:
            with experiment.within_budget():
                baseline = await experiment.run_split("learning", experiment.baseline, learning)
                async for _change in improver.rounds(experiment, baseline):
                    pass  # it keeps its own best
                if improver.best:
                    tested = await on_test_split(experiment, improver.best, others)
        except Diverged as error:
            improver.stopped, improver.best = str(error), None
        best, stopped = improver.best, experiment.stopped or improver.stopped
        if best:
            replace_layers(experiment.folder / FILE, [spec_of(best)])
        lacking = "no version passed the gate" if improver.versions else stopped
        result = Alignment(
            file=str(experiment.folder / FILE) if best else None,
            reason=None if best else lacking,
            set_aside=tuple(task.id for task in aside),
            versions=tuple(improver.versions),
            kept=best.version if best else None,
            guards=tuple(sorted(improver.guards)),
            stopped=stopped,
            attempts=sum(played.planned for played in experiment.reports.values()),
            cost=experiment.cost,
            complete=experiment.complete,
        ).model_copy(update=tested)
        write_record(experiment.folder / RESULT, result)
        return result
