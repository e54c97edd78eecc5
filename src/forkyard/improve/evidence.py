"""What improvers learn from: the agent's episodes on the training tasks, explained."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from forkyard.agents.harness.host import has_own_tools
from forkyard.analysis.explain.command import explain_failures
from forkyard.core.episodes import Episode
from forkyard.core.errors import BadInput
from forkyard.core.explanations import Explained
from forkyard.experiment.experiment import Experiment
from forkyard.experiment.resume import refuse_changes
from forkyard.improve.probes import choose_probes
from forkyard.improve.screening import Screen
from forkyard.rollout.store import FILE, episodes_of, read_run
from forkyard.scores.causes import Cause, read_causes
from forkyard.scores.keeping import write_and_summarise

_MOST_EXPLAINED, _MOST_BY_APPLICATION = 300, 24  # failures; an application starts anew for each replay
_NO_REPLAYS = 3600  # seconds: with any bound, none is made that needs a sandbox


@dataclass
class Evidence:
    """Of the agent as it is now, with all that was kept so far.

    `await evidence.screen(change)` gives a change's `gain` on single replies.
    """

    run: Path
    causes: Sequence[Cause]  # the commonest first
    explained: Mapping[tuple[str, int], Explained]  # by task and attempt
    screen: Screen

    def episodes(self) -> Iterator[Episode]:
        return episodes_of(self.run)

    def passes(self) -> Iterator[Episode]:
        """Those that can be trusted."""
        return (episode for episode in self.episodes() if episode.outcome == "pass" and episode.trainable)

    def failures(self) -> Iterator[tuple[Episode, Explained]]:
        """Those that are explained."""
        return (
            (e, self.explained[e.task, e.attempt]) for e in self.episodes() if (e.task, e.attempt) in self.explained
        )


async def gather_evidence(experiment: Experiment, run: Path) -> Evidence:
    """The work is bounded by counts and not by time, so that a resumed command sees the same."""
    left = _MOST_BY_APPLICATION if has_own_tools(experiment.prepared.agent) else _MOST_EXPLAINED
    with write_and_summarise(run) as store:
        ids = []
        for task in experiment.splits.train:
            ids += [task.id] if left > 0 else []
            left -= list(store.outcomes(task.id).values()).count("fail")
        seconds = _NO_REPLAYS if experiment.world.traits.free_form else None
        await explain_failures(experiment.world, store, ids, seconds, experiment.progress)
        causes, explained = read_causes(store).causes, {(one.task, one.attempt): one for one in store.explained()}
        probes = await choose_probes(store, experiment.splits.train, explained)
    return Evidence(run, causes, explained, Screen(experiment, run, probes))


def copy_training_episodes(experiment: Experiment, given: Path) -> Path:
    """As a run of the experiment's own, so that no method sees another task's. They were paid for elsewhere."""
    folder, digests = experiment.folder / "learning/given", {task.id: task.digest for task in experiment.splits.train}
    with read_run(given) as source:
        entries = tuple(entry for entry in source.manifest.tasks if digests.get(entry.id) == entry.digest)
        graded = [(e.id, n) for e in entries for n, outcome in source.outcomes(e.id).items() if outcome != "error"]
        if not graded:
            raise BadInput(
                f"{given} has no graded attempt at any of the {len(digests)} tasks to learn from, as they are now "
                f"({', '.join(list(digests)[:5])}...); leave out --from, and they are played"
            )
        manifest = source.manifest.model_copy(update={"tasks": entries})
        if (folder / FILE).exists():
            with read_run(folder, unstarted=True) as copy:
                if copy.started:
                    refuse_changes(experiment.folder, "improvement", ["--from: changed"] * (copy.manifest != manifest))
                    return folder
        with write_and_summarise(folder) as store, store.connection:
            store.set_manifest(manifest)
            for key in graded:
                store.put(source.get(*key).model_copy(update={"usage": {}}))
    return folder
