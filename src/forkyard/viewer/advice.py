"""The commands that a run's pages end with. Each is one that works for the run's agent."""

from collections import Counter
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from forkyard.core.explanations import NOT_TRIED
from forkyard.experiment.splits import FEWEST
from forkyard.rollout.manifest import UNNAMED_AGENT, Manifest, Plan
from forkyard.rollout.store import Store
from forkyard.scores.causes import Causes
from forkyard.train.journal import is_of_changing_model
from forkyard.viewer.agent_folder import given_there, path_for
from forkyard.viewer.commands import STUDIES_TEST, Advice, chosen_tasks, command, players, playing, resuming
from forkyard.viewer.story import Story

_SCRIPTED = ("solution", "idle", "erratic")
_REPEATS = 8


def after_run(run: str, store: Store, causes: Causes) -> list[Advice]:
    manifest, unexplained = store.manifest, causes.explained - causes.untried < causes.failed
    return given_there(manifest, _after_run(path_for(manifest, run), manifest, store, unexplained))


def after_episode(run: str, store: Store, story: Story) -> list[Advice]:
    manifest = store.manifest
    return given_there(manifest, _after_episode(path_for(manifest, run), manifest, store, story))


def _after_run(run: str, manifest: Manifest, store: Store, unexplained: bool) -> Iterator[Advice]:
    if is_of_changing_model(store.folder):
        yield "The training's own page has its held-out figures.", command("view", Path(run).absolute().parents[1])
        return
    plan, again = manifest.plan, ["eval", *players(manifest.plan, run), *chosen_tasks(manifest)]
    outcomes = Counter[str]()
    for _, _, outcome, number in store.counts():
        outcomes[outcome] += number
    failed, graded = outcomes["fail"], outcomes["fail"] + outcomes["pass"]
    ungraded = outcomes["error"] if manifest.imported else len(manifest.tasks) * plan.k - graded
    if ungraded:
        yield finishing(run, manifest)
    if unexplained:
        why = "Find the cause of each failure, and the edits that repair it. This calls no model."
        yield why, command("explain", run)
    if plan.agent in _SCRIPTED:
        why = f"The {plan.agent} agent is a script, which only tests the world. Play a model on it."
        yield playing(_with_unknown_model(plan), why, "eval", *players(_with_unknown_model(plan), run))
    elif failed:
        yield from _mending(run, manifest)
    elif not ungraded and plan.k < _REPEATS and not manifest.imported:
        why = "Nothing failed. More attempts at each task show whether you can rely on that."
        yield playing(plan, why, *again, "-k", _REPEATS, "--out", run)
    elif not ungraded:
        why = "Nothing failed. See whether that holds when the world is disturbed."
        yield playing(plan, why, "stress", *players(plan, run), *chosen_tasks(manifest))


def finishing(run: str, manifest: Manifest) -> Advice:
    if manifest.imported:
        return "Grade the attempts that have no score again.", command("regrade", run)
    plan, why = manifest.plan, "Unless the run is still going, play the attempts that have no score."
    return resuming(plan, why, "eval", *players(plan, run), *chosen_tasks(manifest), "-k", plan.k, "--out", run)


def _after_episode(run: str, manifest: Manifest, store: Store, story: Story) -> Iterator[Advice]:
    plan, episode = manifest.plan, story.episode
    if episode.outcome == "fail" and (not story.explained or story.explained.reason == NOT_TRIED):
        why = "Find the smallest edits after which this attempt passes. This calls no model."
        yield why, command("explain", run, "--task", episode.task)
    can_fork = plan.agent == "erratic" or (plan.model and plan.agent not in (*_SCRIPTED, UNNAMED_AGENT))
    can_fork = can_fork and not is_of_changing_model(store.folder)
    if episode.outcome == "fail" and can_fork and not story.blamed and not episode.unrecorded:
        why = "Play the agent on from each step, to measure which reply lost the attempt."
        yield why, command("blame", run, "--task", episode.task)
    yield from _after_run(run, manifest, store, unexplained=False)


def _mending(run: str, manifest: Manifest) -> Iterator[Advice]:
    plan, after = manifest.plan, _unused(f"{run.rstrip('/')}-after")
    train = sum(task.split.casefold() != "test" and not task.evaluation_only for task in manifest.tasks)
    enough = train >= FEWEST + 2 and len(manifest.tasks) - train >= FEWEST
    # A run of some tasks says nothing of the others. A benchmark, which is KIND:PATH, often has only test tasks.
    others = (plan.split or plan.tasks) and (train or ":" not in plan.world)
    if (enough or others) and (plan.model or plan.agent == UNNAMED_AGENT):
        why = "Try fixes, the cheapest first, and keep those that help on other tasks."
        needs = "" if enough else f" The world needs {FEWEST + 2} training tasks and {FEWEST} test tasks."
        yield playing(plan, why + needs, "improve", *players(plan, run), *["--from", run] * enough)
    why = "Once you have changed the agent yourself, play the same tasks and compare."
    if plan.split == "train":
        why += " A gain on tasks that you studied proves little, so also compare `--split test` before and after."
    elif plan.split == "test":
        why += f" {STUDIES_TEST}"
    why, play = playing(plan, why, "eval", *players(plan, run), *chosen_tasks(manifest), "-k", plan.k, "--out", after)
    yield why, f"{play}\n{command('compare', run, after)}"


def _unused(name: str) -> str:
    """A folder that holds a run refuses one of a changed agent."""
    names = (name if number == 1 else f"{name}-{number}" for number in count(1))
    return next(one for one in names if not Path(one).exists())


def _with_unknown_model(plan: Plan) -> Plan:
    return plan.model_copy(update={"agent": UNNAMED_AGENT, "model": None})
