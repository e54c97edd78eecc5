"""What a pool, a dry run and a finished training say to a person."""

import shlex
from collections import Counter
from pathlib import Path
from typing import get_args

from forkyard.cli import sheets
from forkyard.cli.output import Block, Code, Heading, Table, count
from forkyard.core.text import shorten
from forkyard.improve.synthesize.records import Synthesis
from forkyard.measure.difficulty import Band
from forkyard.measure.pool import Pool
from forkyard.stages.preview import Preview
from forkyard.stages.training import Training
from forkyard.train.rerank import Reranking

_REASONS = {
    "evaluation": "Evaluation tasks, by split, id or content",
    "excluded": "Named by --exclude, by id or content",
    "gate": "Not passed by the --gate run",
    "too_few_attempts": "Too few graded attempts",
    "band": "In a band that is not kept",
}


def pool(result: Pool, out: Path | None) -> list[Block]:
    train, holdout = len(result.side("train")), len(result.side("holdout"))
    rows = []
    for band in get_args(Band):
        tasks = [task for task in result.tasks if task.band == band]
        rows.append([band, *map(str, [len(tasks), sum(t.selected for t in tasks), sum(t.provisional for t in tasks)])])
    blocks: list[Block] = [
        Heading(
            f"Selected {train + holdout} of {count(len(result.tasks), 'task')}"
            + f", {holdout} held out" * (holdout > 0)
        ),
        Table(["Band", "Tasks", "Selected", "Provisional"], rows),
    ]
    if reasons := Counter(task.reason for task in result.tasks if task.reason):
        blocks += [Heading("Left out"), Table(["", ""], [[_REASONS[why], str(n)] for why, n in reasons.items()])]
    facts = [["Rollouts", f"{result.rollouts:,}, with {sum(task.errors for task in result.tasks):,} in error"]]
    if saved := result.rollouts_saved:
        facts.append(["Saved", f"{saved:,} ({saved / (saved + result.rollouts):.1%}), by stopping early"])
    facts += [["Run", result.manifest.run]] if result.manifest else []
    return [*blocks, "", Table(["", ""], [*facts, ["Pool", str(out) if out and train else "not written"]])]


def preview(result: Preview) -> list[Block]:
    known = result.train_tasks is not None
    rows = [
        ["Model", result.model],
        ["World", result.world],
        ["Tasks", f"{result.train_tasks} to train on, {result.test_tasks} held out" if known else "not checked"],
        ["Codec and budget", "checked" if result.tokens_checked else "not checked"],
        ["Backend", result.backend + f", on {count(result.gpus, 'GPU')}" * bool(result.gpus)],
        *([stage.name, stage.summary] for stage in result.stages),
        ["Folder", result.out],
    ]
    blocks: list[Block] = [Heading("Dry run: the recipe is valid"), Table(["", ""], rows)]
    for stage in (stage for stage in result.stages if stage.command):
        words = [shlex.join(stage.command), *map(shlex.quote, stage.overrides)]
        blocks += [Heading(f"{stage.name} would start"), Code(" \\\n  ".join(words))]
    return [*blocks, Heading("Missing here" if result.missing else "Nothing is missing"), *result.missing]


def training(result: Training) -> list[Block]:
    blocks: list[Block] = synthesis(result.synthesis)[:2] if result.synthesis else []
    for stage in result.stages:
        counts = ", ".join(f"{name.replace('_', ' ')} {number:,}" for name, number in stage.counts.items() if number)
        blocks += [Heading(f"{stage.name}: {count(stage.steps, 'step')}"), f"{counts.capitalize()}."]
        advice = "" if stage.learnt else " To go on, start a recipe from its model."
        blocks += [f"Stopped early, as {stage.stopped}.{advice}"] if stage.stopped else []
        if apart := stage.divergence:
            change = (
                " (95% interval of the change {:+.3f} to {:+.3f})".format(*apart.interval) if apart.interval else ""
            )
            blocks.append(
                f"Held-out divergence from the teacher: {apart.before:.3f} to {apart.after:.3f} nats a token{change}."
            )
        blocks += [*reranking(stage.reranking), f"Value model: {stage.model}"] if stage.reranking else []
        if stage.gain and len(result.stages) > 1:
            blocks += sheets.gain(stage.gain, f"{stage.name} alone, on held-out tasks")
    if result.gain:
        blocks += sheets.gain(result.gain, "The trained model against the starting one, on held-out tasks")
    if not result.complete:
        blocks.append("Held-out attempts remain in error; the same command plays them again.")
    return [*blocks, Heading("Model"), result.model]


def reranking(result: Reranking) -> list[Block]:
    low, high = (f"{100 * end:+.1f}" for end in result.interval)
    rows = [
        ["The value model's pick", f"{result.picked:.1%}"],
        ["A random pick", f"{result.random:.1%}"],
        ["The best possible", f"{result.best:.1%}"],
        ["Gain over random", f"{100 * (result.picked - result.random):+.1f} points (95% interval {low} to {high})"],
    ]
    rows += [["Left out, as it was trained on them", count(len(result.trained_on), "task")]] * bool(result.trained_on)
    rows += [["Left out, with too few graded attempts", count(len(result.too_few), "task")]] * bool(result.too_few)
    return [Heading(f"Best of {result.n}, on {count(len(result.tasks), 'task')}"), Table(["", ""], rows)]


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
        f"{count(len(rows), 'idea')}{f': {fates}' * bool(fates)}.",
    ]
    blocks += [Table(["Request", "Fate", "Trials passed", "Why"], rows)] if rows else []
    blocks += [f"Cost: ${result.cost:.2f}."] if result.cost is not None else []
    blocks += ["Stopped at the cost limit; the same --out goes on."] if not result.complete else []
    return blocks + (
        [f"Read them, then play them with: -o add_tasks={shlex.quote(result.file)}"] if result.file else []
    )
