"""The one gate for a change: a paired gain, no new unsafe attempt, and no answer given away."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from forkyard.core.protocols import World
from forkyard.core.records import Record
from forkyard.core.tasks import Task
from forkyard.experiment.fairness import Answer, written_answer
from forkyard.rollout.keys import leaves
from forkyard.rollout.store import episodes_of
from forkyard.scores.comparison import PairedDifference, pairing_of
from forkyard.worlds.words.facts import mentions

_BELOW_100 = re.compile(r"(?<![\w.,:/-])\d\d?(?![\w/-]|[.,:]\d)")


class Decision(Record):
    fault: Literal["broken", "leak", "harm", "no_gain"] | None = None  # None if the change is accepted
    rejected: str | None = None  # the fault in words
    gain: PairedDifference | None = None  # None if the change is unsound, so that its gain would mean nothing


@dataclass
class Secrets:
    """The facts that an agent has to find out in each task."""

    answers: dict[str, Answer]
    common: set[str]  # so many tasks need these that they are no one's answer

    @classmethod
    async def of(cls, world: World, tasks: Sequence[Task]) -> "Secrets":
        """A game's solution is costly to work out, and its facts are whole commands, so only given ones are read."""
        found = {task.id: await written_answer(world, task) for task in tasks}
        answers = {id: answer for id, answer in found.items() if answer}
        counts = Counter(fact for answer in answers.values() for fact in answer.secrets)
        return cls(answers, {fact for fact, count in counts.items() if count > max(2, len(answers) / 10)})

    def in_text(self, text: str) -> str | None:
        for id, answer in self.answers.items():
            for secret in answer.secrets:
                if secret not in self.common and mentions(text, secret):
                    return f"it holds {secret!r}, an answer to the task {id}"
        return None

    def in_data(self, value: object) -> str | None:
        """In any of its values. General advice has numbers below 100 too, so those give nothing away."""
        text = "\n".join(str(leaf) for _, _, leaf in leaves(value))
        return self.in_text(_BELOW_100.sub("", text))

    def shown_in(self, run: Path) -> Iterator[tuple[str, str]]:
        """Each task and secret that an agent was shown before the bare world had given it."""
        for episode in episodes_of(run):
            answer = self.answers.get(episode.task)
            for secret in answer.shown_early(episode) if answer else ():
                if secret not in self.common:
                    yield episode.task, secret


def layer_fault(run: Path) -> str | None:
    """An error that a layer caused. It is a finding about the change, and leaves nothing unfinished."""
    errors = (episode.error for episode in episodes_of(run))
    return next((error.message for error in errors if error and error.by_layer), None)


def decide(before: Path, after: Path, secrets: Secrets) -> Decision:
    fault = layer_fault(after)
    if fault:
        return Decision(fault="broken", rejected=fault)
    leaks = set(secrets.shown_in(after))
    if leaks:
        leaks -= set(secrets.shown_in(before))
    if leaks:
        task, secret = min(leaks)
        return Decision(fault="leak", rejected=f"it shows {secret!r}, an answer to the task {task}")
    paired = pairing_of(before, after)
    if paired.harm:
        return Decision(fault="harm", rejected=paired.harm, gain=paired.shift)
    if paired.interval[0] <= 0:
        reason = "attempts lack a verdict" if paired.bounds else "its gain is within chance"
        return Decision(fault="no_gain", rejected=reason, gain=paired.shift)
    return Decision(gain=paired.shift)
