"""The `examples` improver: worked examples of the tasks that the agent fails. It needs no designer."""

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from itertools import chain, zip_longest

from forkyard import prompts
from forkyard.agents.builtin import SolutionAgent
from forkyard.core.episodes import Episode
from forkyard.core.records import Versioned
from forkyard.core.tasks import Task
from forkyard.experiment.change import Change
from forkyard.experiment.experiment import Experiment
from forkyard.files.records import read_record, write_record
from forkyard.improve.evidence import Evidence
from forkyard.improve.improver import Improver
from forkyard.improve.worked import worked_example
from forkyard.layers.files import checked
from forkyard.rollout.config import open_config
from forkyard.worlds.examples import Example

_BANK, _TRIED = 24, 96  # examples, and tasks that are tried for them
_FIXED, _NEAREST = 6, (1, 3)  # examples that an episode is shown
_LONGEST = 6000  # characters, of one example and of the fixed set


class ExamplesImprover(Improver):
    """It offers a fixed set, which a prompt cache can share, and a bank from which the nearest are shown."""

    def estimate(self, experiment: Experiment, evidence: Evidence) -> int | str:
        if any(message.images for message in next(evidence.episodes()).messages):
            return "the agent acts on images, which an example cannot hold"
        unsolved = all(task.solution is None for task in experiment.splits.train)
        if unsolved and not experiment.world.traits.free_form and not any(evidence.passes()):
            return "no training attempt passes, and no training task has a solution"
        return 2 * len(experiment.splits.validation) * experiment.plan.k + len(evidence.screen.probes)

    async def propose(self, experiment: Experiment, evidence: Evidence) -> AsyncIterator[Change]:
        bank = await _stored_bank(experiment, evidence)
        if not bank:
            return
        talks = any(task.user or task.simulator for task in experiment.splits.train)
        preface = prompts.source("examples_preface") if talks else ""
        fixed = _one_of_each_kind(bank, experiment.splits.train)
        yield _showing(fixed, len(fixed), preface)
        for top in _NEAREST:
            if top < len(bank) or (top == _NEAREST[-1] and len(fixed) < len(bank)):
                yield _showing(bank, top, preface)


def _showing(examples: Sequence[Example], top: int, preface: str = "") -> Change:
    shown = [example.model_dump(mode="json") for example in examples]
    return Change(layers=(checked({"examples": {"examples": shown, "top": top, "preface": preface}}),))


class _Bank(Versioned):
    examples: tuple[Example, ...]


async def _stored_bank(experiment: Experiment, evidence: Evidence) -> Sequence[Example]:
    """A solution may play a little differently each time, and a resumed command would then pay for new candidates."""
    file = experiment.folder / "examples" / f"{evidence.run.name}.json"
    if not file.exists():
        file.parent.mkdir(exist_ok=True)
        write_record(file, _Bank(examples=tuple(await _bank(experiment, evidence))))
    return read_record(file, _Bank, "bank of examples").examples


async def _bank(experiment: Experiment, evidence: Evidence) -> list[Example]:
    tasks = _by_need(experiment.splits.train, evidence)[:_TRIED]
    ids, passes, offered = {task.id for task in tasks}, defaultdict[str, list[Episode]](list), set[str]()
    for episode in evidence.episodes():
        offered |= {tool.name for tool in episode.tools}
    for episode in evidence.passes():
        passes[episode.task] += [episode] if episode.task in ids else []
    bank, plan = list[Example](), experiment.kept.applied_to(experiment.plan)
    async with open_config(plan, SolutionAgent(tasks), {}) as solving:
        for task in tasks:
            example = await worked_example(experiment.world, task, passes[task.id], solving)
            usable = example and set(example.tools) <= offered and _size(example) <= _LONGEST
            if example and usable and not await _leaks(experiment, example):
                bank.append(example)
            if len(bank) == _BANK:
                break
    return bank


def _by_need(tasks: Sequence[Task], evidence: Evidence) -> list[Task]:
    """A task of each kind in turn, those with the commonest causes first. With no tags, its cause is its kind.

    Kinds that never fail come too, or examples of the others would draw the agent away from them.
    """
    causes, kinds = evidence.causes, defaultdict[object, list[Task]](list)
    rank = {t.id: next((n for n, cause in enumerate(causes) if t.id in cause.by_task), len(causes)) for t in tasks}
    for task in sorted(tasks, key=lambda task: rank[task.id]):
        kinds[task.tags or rank[task.id]].append(task)
    return [task for task in chain(*zip_longest(*kinds.values())) if task]


async def _leaks(experiment: Experiment, example: Example) -> bool:
    """The gate would refuse even a small number in a request, if a set-aside task has to find it out."""
    secrets = await experiment.secrets()
    aside = {task.id: secrets.answers[task.id] for task in experiment.splits.validation if task.id in secrets.answers}
    requests = "\n".join(turn.query for turn in (example, *example.then))
    return bool(await experiment.leak_in(_showing([example], 1)) or replace(secrets, answers=aside).in_text(requests))


def _one_of_each_kind(bank: Sequence[Example], tasks: Sequence[Task]) -> list[Example]:
    """The first of the bank come last, next to the query, where a small model heeds them most."""
    tags, chosen = {task.id: task.tags for task in tasks}, dict[object, Example]()
    for example in bank:
        if len(chosen) < _FIXED and sum(map(_size, [*chosen.values(), example])) <= _LONGEST:
            chosen.setdefault((tags[example.task], example.tools), example)
    return list(chosen.values())[::-1]


def _size(example: Example) -> int:
    return len(example.model_dump_json(exclude_defaults=True))
