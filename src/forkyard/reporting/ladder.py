"""What `improve` tried, what each method bought, and the gain on the test split."""

import shlex

from forkyard.core.text import shorten
from forkyard.improve.ledger import LedgerEntries
from forkyard.improve.records import Improvement, MethodResult
from forkyard.reporting.blocks import Block, Heading, cost, count, dollars, points, section, share, unfinished
from forkyard.reporting.causes import AttemptsLink

_CAUSES = 5


def improvement(result: Improvement) -> list[Block]:
    return [*first_causes(result), *methods(result), *outcome(result), *_files(result), *ending(result)]


def first_causes(result: Improvement, run: str | None = None) -> list[Block]:
    """`run` is the one that they were found in."""
    causes = [
        [AttemptsLink(one.title, run, cause=one.key) if run else one.title, str(one.episodes), f"+{100 * one.gain:.1f}"]
        for one in result.causes[:_CAUSES]
    ]
    return section("Why it failed, on the training tasks", ["Cause", "Attempts", "Gain"], causes)


def methods(result: Improvement) -> list[Block]:
    header = ["Method", "Gain on the set-aside tasks", "Cost", "Episodes", "Probes", "Tokens added", "Result"]
    return section("Methods, in the order tried", header, [_rung(step) for step in result.steps])


def spending(ledger: LedgerEntries) -> list[Block]:
    """For work that has no result yet."""
    rows = [[name, f"{spent.rollouts:,}", f"{spent.probes:,}"] for name, spent in ledger.spent.items()]
    blocks = section("Methods tried so far", ["Method", "Episodes", "Probes"], rows)
    return [*blocks, *([f"It has got as far as {ledger.under_way[0]}."] if ledger.under_way else [])]


def ending(result: Improvement) -> list[Block]:
    stopped = [f"Stopped, as {result.stopped}."] if result.stopped else []
    return [*cost(result.cost), *stopped, *unfinished(result.complete)]


def _rung(step: MethodResult) -> list[str]:
    was_tried = step.candidates or step.rollouts or step.probes or step.cost
    spent = [dollars(step.cost), f"{step.rollouts:,}", f"{step.probes:,}"] if was_tried else ["", "", ""]
    gain = points(step.gain, step.interval) if step.gain is not None and step.interval else ""
    fate = "kept" if step.kept else f"{'not kept' if was_tried else 'skipped'}: {shorten(step.reason or '', 400)}"
    return [step.method, gain, *spent, "" if step.tokens is None else f"{step.tokens:+,.0f}", fate]


def outcome(result: Improvement) -> list[Block]:
    if result.before is None:
        return [Heading("The baseline was not finished")]
    tasks = count(result.tasks, "test task")
    power = f"This number of tasks can only show a gain of about {100 * (result.detectable or 0):.0f} points or more."
    if not (result.kept or result.complete or result.stopped):
        return [Heading("No verdict: nothing was kept, but attempts or methods ended in errors")]
    if not result.kept:
        title = "Nothing was kept" if result.stopped else "Nothing helped"
        return [Heading(f"{title}: pass@1 stays at {share(result.before)} on {tasks}"), power]
    if result.after is None or result.interval is None:
        return [Heading("A change was kept, and is not yet measured on the test split")]
    if result.bounds:
        low, high = (f"{100 * bound:+.1f}" for bound in result.bounds)
        title = "Improved" if result.improved else "No verdict"
        return [Heading(f"{title}: the gain on {tasks} is between {low} and {high} points, as attempts are in error")]
    gain = points(result.after - result.before, result.interval)
    title = "Improved" if result.improved else "No gain is proved"
    heading = Heading(f"{title}: pass@1 went from {share(result.before)} to {share(result.after)} on {tasks}, {gain}")
    return [heading, *([] if result.improved else [power])]


def _files(result: Improvement) -> list[Block]:
    if not result.kept:
        return []
    model = f"--model {shlex.quote(result.model)} " if result.model else ""
    return [
        f"Use it with `{model}--layer {shlex.quote(result.file)}`.",
        *([f"The new instructions and descriptions are in {result.diff}."] if result.diff else []),
        *([f"The guards are in {result.guards}."] if result.guards else []),
    ]
