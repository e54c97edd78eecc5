"""A comparison of runs."""

from forkyard.core.text import shorten
from forkyard.reporting.blocks import (
    Block,
    Heading,
    Notice,
    RunLink,
    count,
    counted,
    dollars,
    section,
    share,
    shifted,
    some,
    span,
)
from forkyard.reporting.causes import AttemptsLink, cause_shifts
from forkyard.reporting.reports import attempts_each, doubts
from forkyard.scores.comparison import Comparison, PairedDifference, Pairing
from forkyard.scores.reliability import Report

_REGRESSIONS = {"pass_rate": "pass@1 fell", "broken_tasks": "some tasks broke", "unsafe": "some tasks became unsafe"}


def comparison(result: Comparison) -> list[Block]:
    """Each verdict, and then the runs as they stand alone."""
    baseline, *others = result.runs
    blocks: list[Block] = []
    for pairing, run in zip(result.comparisons, others, strict=True):
        blocks += [*paired_verdict(pairing, baseline), *task_changes(pairing, baseline, run)]
    return blocks + side_by_side(result)


def side_by_side(result: Comparison) -> list[Block]:
    rows = [
        [
            RunLink(run.run + ("" if run.complete else " (incomplete)"), run.run),
            f"{len(run.tasks):,} x {attempts_each(run)}",
            counted(run.pass_at_1, run.passed, run.passed + run.failed),
            span(run.interval) if run.complete else f"bounds {span(run.bounds)}",
            str(run.unsafe),
            dollars(run.cost),
            f"{run.always} of {len(run.tasks)}",
            dollars(run.cost_per_always),
        ]
        for run in result.runs
    ]
    header = ["Run", "Tasks x k", "pass@1", "95% interval", "Unsafe", "Cost", "Always pass", "Per always"]
    shown = None if all(pairing.same_attempts for pairing in result.comparisons) else -2
    blocks = section("Each run, on all of its own tasks", header[:shown], [row[:shown] for row in rows], None)
    return [*blocks, *(f"{what} in {run.run}: {text}." for run in result.runs for what, text in doubts(run))]


def _rates(shift: PairedDifference) -> list[str]:
    """Before and after."""
    rates = shift.before, shift.after
    return list(map(counted, rates, shift.passed or (0, 0), shift.graded or (0, 0)))


def verdict(pairing: Pairing) -> str:
    """It names a regression's reason, and any rise in unsafe attempts, even one that chance could explain."""
    word: str = "REGRESSION" if pairing.verdict == "regression" else pairing.verdict or "no verdict"
    before, after = pairing.unsafe
    causes = [_REGRESSIONS[reason.kind] for reason in pairing.reasons if reason.kind != "unsafe" or after <= before]
    if causes and (after <= before or pairing.change > 0):
        word += f", as {causes[0]}"
    if after <= before:
        return word
    return f"{word}, {'and' if pairing.regression else 'but'} unsafe attempts rose from {before} to {after}"


def findings(pairing: Pairing) -> list[str]:
    """Each reason for a regression, why there is no other verdict, and how little is shared."""
    lines = [f"Regression, as {reason.message}: {some(reason.tasks)}." for reason in pairing.reasons]
    if pairing.regression and pairing.change > 0:
        lines.append("pass@1 rose on the whole, but gains on other tasks do not make up for that.")
    if pairing.bounds:
        lines.append("Attempts lack a verdict. The bounds are the change if they all went one way, and the other.")
    elif not pairing.complete:
        lines.append("A run is incomplete, or most of the baseline's tasks are left out.")
    if len(pairing.left_out) > pairing.tasks:
        every = pairing.tasks + len(pairing.left_out)
        lines.append(f"The runs share only {pairing.tasks:,} of their {every:,} tasks. This says nothing of the rest.")
    return lines


def gain(pairing: Pairing, title: str) -> list[Block]:
    return [*_gain(pairing, title), *_by_tag(pairing)]


def _gain(pairing: Pairing, title: str) -> list[Block]:
    before, after = _rates(pairing)
    lead = ". Of the attempts that have a verdict, on" if pairing.bounds else " on"
    blocks: list[Block] = [
        Heading(f"{title}: {verdict(pairing)}"),
        *map(Notice, findings(pairing)),
        f"pass@1 {shifted(pairing)}{lead} {count(pairing.tasks, 'paired task')}: {before}, then {after}.",
    ]
    if not pairing.same_attempts:
        blocks.append("Tasks that always pass are not compared, as the runs made different numbers of attempts.")
    elif not pairing.bounds:
        blocks.append(f"Always pass: {pairing.always_before}, then {pairing.always_after}, of {pairing.tasks}.")
    if not pairing.bounds:
        if pairing.k > 1:
            for sign, (old, new) in (("@", pairing.pass_at_k), ("^", pairing.pass_hat_k)):
                blocks.append(f"pass{sign}{pairing.k}: {share(old)}, then {share(new)}.")
        blocks += [f"pass@1 in {name}: {share(a)}, then {share(b)}." for name, (a, b) in pairing.by_agent.items()]
    if pairing.undecided:
        blocks.append(f"Undecided, for want of verdicts: {some(pairing.undecided)}.")
    if pairing.left_out:
        blocks.append(f"Left out, as edited or not graded in both: {some(pairing.left_out)}.")
    return blocks


def _by_tag(pairing: Pairing) -> list[Block]:
    rows = [
        [
            AttemptsLink(tag, pairing.run, tag=tag),
            str(s.tasks),
            *_rates(s),
            shifted(s),
            f"{s.always_before}, then {s.always_after}",
        ]
        for tag, s in pairing.by_tag.items()
    ]
    header = ["Tag", "Tasks", "Before", "After", "Change", "Always pass"]
    shown = None if pairing.same_attempts and not pairing.bounds else -1
    return section("pass@1 by tag", header[:shown], [row[:shown] for row in rows], 40)


def paired_verdict(pairing: Pairing, baseline: Report) -> list[Block]:
    blocks = _gain(pairing, f"{pairing.run} against {baseline.run}")
    setup = [[change.what, shorten(change.before, 200), shorten(change.after, 200)] for change in pairing.setup]
    differing = section("What differs between the runs", ["Setting", "Before", "After"], setup, None)
    return blocks + (differing or ["The runs record the same agent, model, layers and world."])


def task_changes(pairing: Pairing, baseline: Report, run: Report) -> list[Block]:
    blocks = _by_tag(pairing)
    old, new = ({t.id: counted(t.rate, t.passed, t.graded) for t in one.tasks} for one in (baseline, run))
    for title, changes in (("Fell", pairing.worse), ("Rose", pairing.better)):
        rows = [
            [
                RunLink(c.id, pairing.run, c.id),
                RunLink(old[c.id], baseline.run, c.id),
                RunLink(new[c.id] + ", part of the regression" * c.collapsed, pairing.run, c.id),
            ]
            for c in changes
        ]
        blocks += section(f"{title}: {count(len(changes), 'task')}", ["Task", "Before", "After"], rows)
    return blocks + cause_shifts(pairing, baseline.run)
