"""The tables of causes, which reports, comparisons and `explain` share."""

from collections.abc import Sequence
from typing import Self

from forkyard.core.explanations import Mistake
from forkyard.reporting.blocks import Block, RunLink, counted, section, share
from forkyard.scores.causes import Cause, SuspectTask
from forkyard.scores.comparison import CauseShift, Pairing

_GAIN = "Gain is the points of pass@1 from the attempts that have no other cause."


class AttemptsLink(str):
    """A cell that names some of a run's attempts, by the viewer's filters. Elsewhere it is only its text."""

    run: str
    filters: dict[str, str]

    def __new__(cls, text: str, run: str, **filters: str) -> Self:
        link = super().__new__(cls, text)
        link.run, link.filters = run, filters
        return link


def heading(mistake: Mistake) -> str:
    return f"{mistake.exact or mistake.title}{f' in `{mistake.tool}`' if mistake.tool else ''}"


def causes(found: Sequence[Cause], failed: int, explained: int, run: str) -> list[Block]:
    if not found:
        return []
    rows = [
        [
            AttemptsLink(cause.title, run, cause=cause.key),
            str(cause.episodes),
            str(cause.tasks),
            {True: "habitual", False: "occasional", None: ""}[cause.habitual],
            f"+{100 * cause.gain:.1f}",
            RunLink(str(cause.examples[0]), run, cause.examples[0].task),
        ]
        for cause in found
    ]
    blocks = section("Causes", ["Cause", "Attempts", "Tasks", "Pattern", "Gain", "Example"], rows)
    sample = f" Only {explained:,} of {failed:,} failed attempts are explained so far." if explained < failed else ""
    return [*blocks, _GAIN + sample]


def suspects(found: Sequence[SuspectTask], run: str) -> list[Block]:
    rows = [[RunLink(one.task, run, one.task), one.reason] for one in found]
    return section("Tasks that may be at fault", ["Task", "Why"], rows)


def cause_shifts(pairing: Pairing, baseline: str) -> list[Block]:
    rows = [
        [
            AttemptsLink(one.title, pairing.run if one.after else baseline, cause=one.key),
            *_shares(one, pairing),
            "grew" if one.after > one.before else "shrank" if one.after < one.before else "the same",
        ]
        for one in pairing.causes
    ]
    blocks = section("Causes, as a share of the attempts at paired tasks", ["Cause", "Before", "After", "Change"], rows)
    is_sampled = any(one.episodes is None for one in pairing.causes)
    return blocks + ["These are estimates, as not every failure is explained. `explain` does the rest."] * is_sampled


def _shares(shift: CauseShift, pairing: Pairing) -> list[str]:
    rates = shift.before, shift.after
    if shift.episodes and pairing.graded:
        return list(map(counted, rates, shift.episodes, pairing.graded))
    return [f"about {share(rate)}" for rate in rates]
