"""What align, reshape, skills and synthesize made."""

import json
import shlex
from collections import Counter

from forkyard.core.text import shorten
from forkyard.improve.align.records import Alignment, Figures, Verification
from forkyard.improve.reshape.records import Reshaped, Reshaping
from forkyard.improve.skills.records import Study
from forkyard.improve.synthesize.records import Synthesis
from forkyard.reporting.blocks import (
    Block,
    Heading,
    Table,
    cost,
    count,
    dollars,
    share,
    shifted,
    table,
    unfinished,
)
from forkyard.train.rounds import Rounds

_FATES = {
    "leaked": "Dropped: hold their task's answer",
    "merged": "Merged into another",
    "untried": "Not tried",
    "no_gain": "Dropped: no gain shown",
    "harmful": "Dropped: broke tasks, or was unsafe",
    "kept": "Kept",
}


def alignment(result: Alignment, rules: bool = True) -> list[Block]:

    def cells(figures: Figures) -> list[str]:
        return [share(figures.success), share(figures.invalid_rate), f"{figures.tokens:,.0f}", f"{figures.seconds:.1f}"]

    title = (
        f"Version {result.kept} is in {result.file}" if result.file else f"No interface was written: {result.reason}"
    )
    blocks: list[Block] = [Heading(title)]
    blocks += [rule for v in result.versions if rules and v.number == result.kept for rule in v.rules]
    rows = [
        [
            str(v.number),
            v.by,
            str(len(v.rules)),
            shifted(v.gain) if v.gain else "",
            f"rejected: {v.rejected}" if v.rejected else "accepted",
        ]
        for v in result.versions
    ]
    if rows:
        blocks += [Heading(f"On {count(len(result.set_aside), 'set-aside task')}")]
        blocks += [Table(["Version", "By", "Rules", "Change (95%)", "Result"], rows)]
    rows = [
        [
            one.agent,
            one.model or "",
            *map(", then ".join, zip(cells(one.before), cells(one.after), strict=True)),
            shifted(one.gain),
        ]
        for one in result.transfers
    ]
    if rows:
        blocks += [Heading(f"On {count(result.transfers[0].gain.tasks, 'test task')}, before and after")]
        blocks += [
            Table(["Agent", "Model", "pass@1", "Calls in rejected streaks", "Tokens", "Seconds", "Change (95%)"], rows)
        ]
        blocks += [
            f"Without it, {result.explained_failures} failed attempts had a rejected call that it explains, "
            f"and {result.other_failures} had none."
        ]
    elif result.file and result.complete:
        blocks += ["The world has no test split, so the gain above, which chose the version, is optimistic."]
    blocks += [f"Dropped as a way around a guard: {guard}" for guard in result.guards]
    spent = f" for {dollars(result.cost)}" if result.cost is not None else ""
    blocks += [f"It played {count(result.attempts, 'attempt')}{spent}, and stopped: {result.stopped}."]
    return [*blocks, *unfinished(result.complete)]


def verification(result: Verification) -> list[Block]:
    broken = [[one.rule, one.fault] for one in result.rules if one.fault]
    verb = "holds" if len(result.rules) == 1 else "hold"
    title = f"{len(result.rules) - len(broken)} of {count(len(result.rules), 'rule')} {verb}"
    return [Heading(title), *table(["Rule", "No longer holds, as"], broken)]


def rounds(result: Rounds) -> list[Block]:
    blocks: list[Block] = []
    for one in result.rounds:
        blocks += _reshaping(one.reshaping)
        if one.reshaping.in_band:
            blocks += [f"`reshaped: {one.folder}` in a recipe's grpo stage trains on these."]
        if one.improved:
            blocks.append(f"The agent then became: {one.improved}")
    if len(result.rounds) < result.planned and result.complete:
        blocks += ["The agent did not improve in this round, so no other follows."]
    return [*blocks, *unfinished(result.complete)]


def _reshaping(result: Reshaping) -> list[Block]:
    band = f"{result.aim.low:.0%} to {result.aim.high:.0%}"
    return [
        Heading(f"{len(result.in_band)} of {count(len(result.tasks), 'task')} pass in {band} of attempts"),
        *table(["Task", "Bare", "Confirmed", "Tried", "With"], [_task(task) for task in result.tasks]),
        *cost(result.cost),
    ]


def _task(task: Reshaped) -> list[str]:
    kept = task.kept
    if kept:
        parts = [f"a start after {count(kept.candidate.start, 'call')}"] if kept.candidate.start else []
        parts += [f"{name} {json.dumps(values)}" for layer in kept.candidate.layers for name, values in layer.items()]
        how = ", ".join(parts) or "nothing: it was in the band"
    else:
        last = (task.bare, *task.trials)[-1]
        how = f"none found; the last was {last.decision.replace('_', ' ')}{last.reason and f': {last.reason}'}"
    return [
        task.id,
        share(task.bare.rate),
        share(kept.confirmed if kept else None),
        str(len(task.trials)),
        shorten(how, 160),
    ]


def skills(result: Study) -> list[Block]:

    banks = result.banks
    kept = [(b.origin, one) for b in result.banks for one in b.induced if one.fate == "kept"]
    blocks: list[Block] = [
        Heading(f"{count(len(kept), 'skill')} kept; {count(len(result.set_aside), 'task')} set aside")
    ]
    counts = {
        "Tasks": [bank.tasks for bank in banks],
        "Rollouts": [bank.rollouts for bank in banks],
        "Tasks with a win and a loss": [bank.contrasts for bank in banks],
        "Unreadable replies": [bank.unreadable for bank in banks],
        "Skills induced": [len(bank.induced) for bank in banks],
        **{label: [sum(one.fate == fate for one in bank.induced) for bank in banks] for fate, label in _FATES.items()},
    }
    if banks:
        blocks += [Table(["", *(b.origin for b in banks)], [[label, *map(str, row)] for label, row in counts.items()])]
    rows = [[origin, one.skill.text, str(one.gain.tasks), shifted(one.gain)] for origin, one in kept if one.gain]
    if rows:
        blocks += [Heading("Each alone, on set-aside tasks"), Table(["From", "Skill", "Tasks", "Change (95%)"], rows)]
    arms = {bank.origin: bank.test for bank in banks if bank.test}
    if arms:
        first = next(iter(arms.values()))
        rows = [[origin, share(arm.after), shifted(arm)] for origin, arm in arms.items()]
        table = Table(["Skills", "pass@1", "Change (95%)"], [["none", share(first.before), ""], *rows])
        blocks += [Heading(f"On {count(first.tasks, 'test task')}"), table]
    blocks += [f"The {bank.origin} bank is the layer file {bank.file}." for bank in banks if bank.file]
    blocks += [f"No {bank.origin} bank was written: {bank.reason}." for bank in banks if bank.reason]
    if result.stopped:
        blocks.append(f"Stopped: {result.stopped}.")
    blocks += cost(result.cost)
    return [*blocks, *unfinished(result.complete)]


def synthesis(result: Synthesis) -> list[Block]:
    fates = ", ".join(f"{n} {fate}" for fate, n in Counter(c.fate for c in result.candidates).items())
    rows = [
        [
            shorten(c.task.query if c.task else c.idea, 100),
            c.fate,
            f"{c.passed} of {c.attempts}" if c.attempts else "",
            shorten(c.reason, 100),
        ]
        for c in result.candidates
    ]
    blocks: list[Block] = [
        Heading(f"Synthesized {count(len(result.kept), 'task')}"),
        f"{count(len(rows), 'idea')}: {fates}." if rows else "0 ideas.",
    ]
    blocks += table(["Request", "Fate", "Trials passed", "Why"], rows, None)
    blocks += cost(result.cost)
    if not result.complete:
        blocks.append("Stopped at the cost limit; the same --out goes on.")
    if result.file:
        blocks.append(f"Read them, then play them with: -o add_tasks={shlex.quote(result.file)}")
    return blocks
