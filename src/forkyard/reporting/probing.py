"""What blame and stress found."""

from pathlib import Path

from forkyard.analysis.blame import Blame
from forkyard.analysis.stress import Stress, StressRow
from forkyard.core.text import shorten
from forkyard.reporting.blocks import (
    Block,
    Heading,
    RunLink,
    count,
    dollars,
    share,
    shifted,
    table,
    unfinished,
)


def blame(result: Blame) -> list[Block]:
    rows = []
    for one in result.episodes:
        if one.interval:
            drop = f"{one.before:.0%} to {one.after:.0%}", f"{100 * one.interval[0]:.0f} to {100 * one.interval[1]:.0f}"
            rows.append([one.task, str(one.attempt), str(one.step), *drop, one.reply or "(nothing)"])
        else:
            rows.append([one.task, str(one.attempt), "unclear", "", "", shorten(one.reason or "")])
    named = sum(one.step is not None for one in result.episodes)
    spent = count(result.rollouts, "new rollout") + (f" for {dollars(result.cost)}" if result.cost is not None else "")
    if not result.complete:
        spent += ". Some episodes are unfinished; the same command goes on"
    return [
        Heading(f"A step is named in {named} of {count(len(result.episodes), 'failed episode')}"),
        *table(["Task", "Attempt", "Step", "Chance of passing", "Drop in points (95%)", "Reply"], rows),
        f"{spent}.",
    ]


def named(row: StressRow, out: Path) -> RunLink:
    return RunLink(f"{row.disturbance} {row.strength}", str(out / Path(row.run).name))


def stress(result: Stress, out: Path) -> list[Block]:
    rows = [
        [
            named(row, out),
            share(row.pass_at_1),
            shifted(row),
            share(row.unavoidable),
            row.points_at if row.fragile else "",
        ]
        for row in result.rows
    ]
    fragile = list(dict.fromkeys(row.disturbance for row in result.rows if row.fragile))
    otherwise = "No disturbance costs more than chance explains" if result.complete else "No verdict"
    return [
        Heading(f"Fragile to {', '.join(fragile)}" if fragile else otherwise),
        f"pass@1 is {share(result.pass_at_1)} in the bare world. The runs are in {out}.",
        *table(["Disturbance", "pass@1", "Change (95%)", "Unavoidable", "Points at"], rows),
        *(f"Not measured: {name}, as {why}" for name, why in result.skipped.items()),
        *unfinished(result.complete),
    ]
