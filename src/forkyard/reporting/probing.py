"""What blame and stress found."""

from pathlib import Path

from forkyard.analysis.blame import Blame
from forkyard.analysis.stress import Stress, StressRow
from forkyard.core.text import shorten
from forkyard.reporting.blocks import (
    Block,
    Heading,
    Notice,
    RunLink,
    cost,
    count,
    counted,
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
        [named(row, out), _rate(row), shifted(row), share(row.unavoidable), row.points_at if row.fragile else ""]
        for row in result.rows
    ]
    blocks: list[Block] = [Heading(_stress_title(result))]
    if result.error:
        blocks.append(Notice(f"The bare world has {count(result.errors, 'attempt')} in error: {result.error}"))
    reasons = [f"under {row.disturbance} {row.strength}, {row.reason}" for row in result.rows if row.reason]
    if reasons:
        wide = "The interval is for other tasks like these, so it reaches above zero. On these tasks"
        blocks.append(Notice(f"{wide}, {'; '.join(reasons)}."))
    if result.pass_at_1 is not None:
        blocks.append(f"pass@1 is {_rate(result)} in the bare world. The runs are in {out}.")
    header = ["Disturbance", "pass@1", "Change (95%)", "Unavoidable", "Usual cause (a guess)"]
    is_fragile = any(row.fragile for row in result.rows)
    shown = None if is_fragile else -1
    blocks += table(header[:shown], [row[:shown] for row in rows])
    if is_fragile:
        blocks.append("The usual cause is guessed from the disturbance alone. Read the failed attempts to check it.")
    blocks += [f"Not measured: {name}, as {why}" for name, why in result.skipped.items()]
    if result.unfinished and result.pass_at_1 is not None:
        blocks.append(Notice(f"Not finished: {', '.join(result.unfinished)}."))
    return [*blocks, *cost(result.cost), *unfinished(result.complete)]


def _rate(run: Stress | StressRow) -> str:
    return counted(run.pass_at_1, run.passed, run.graded) + (f", with {run.errors:,} in error" if run.errors else "")


def _stress_title(result: Stress) -> str:
    fragile = list(dict.fromkeys(row.disturbance for row in result.rows if row.fragile))
    if fragile:
        return f"Fragile to {', '.join(fragile)}"
    if result.pass_at_1 is None:
        return "No verdict: no attempt was graded" if result.error else "No verdict: the bare world is not played yet"
    if not result.pass_at_1:
        return "No verdict: the agent passes nothing in the bare world, so it has nothing to lose"
    if not result.rows:
        return "No verdict: no disturbance was measured"
    if not result.complete:
        return "No verdict: attempts are in error, or not played"
    if not result.can_tell:
        return "No verdict: the bare world has so few passes that even to lose them all could be chance"
    if any(row.interval[1] < 0 for row in result.rows):
        return "No disturbance costs more than chance and the solution's own losses explain"
    kinds, worst = len({row.disturbance for row in result.rows}), -100 * min(row.interval[0] for row in result.rows)
    return f"No loss is proved under {count(kinds, 'kind')} of disturbance; up to {worst:.0f} points are not ruled out"
