"""A pool, a dry run, a training and a reranking."""

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import get_args

from forkyard.analysis.difficulty import Band
from forkyard.analysis.pool import Pool
from forkyard.reporting.blocks import (
    Block,
    Code,
    Heading,
    Notice,
    Table,
    count,
    points,
    some,
    table,
)
from forkyard.reporting.comparing import gain
from forkyard.reporting.improving import synthesis
from forkyard.scores.comparison import Pairing
from forkyard.train.preview import Preview
from forkyard.train.stages.assessment import StageResult
from forkyard.train.training import Training
from forkyard.train.value.rerank import Reranking

_REASONS = {
    "evaluation": "Evaluation tasks, by split, id or content",
    "excluded": "Named by --exclude, by id or content",
    "gate": "Not passed by the --gate run",
    "too_few_attempts": "Too few graded attempts",
    "band": "In a band that is not kept",
}

_COUNTS = {
    "conversations": "Conversations to learn from",
    "from_failures": "Of those, made from failed attempts",
    "passes": "Passing episodes to learn from",
    "failures": "Failing episodes to learn from",
    "groups_usable": "Groups whose rewards differ",
    "errors_replaced": "Attempts in error that were replaced",
    "out_of_tokens": "Attempts that ran out of tokens",
    "prefix_breaks": "Times that a prompt did not extend the last",
    "supplied": "Solutions supplied to groups with no pass",
    "rubric_failures": "Attempts that the judge did not score",
    "tokens": "Tokens trained on",
    "held_out_out_of_tokens": "Held-out attempts that ran out of tokens",
    "held_out_replies_cut_short": "Held-out replies cut short",
}


def pool(result: Pool, out: Path | None) -> list[Block]:
    train, holdout = len(result.side("train")), len(result.side("holdout"))
    rows = []
    for band in get_args(Band):
        tasks = [task for task in result.tasks if task.band == band]
        rows.append([band, *map(str, [len(tasks), sum(t.selected for t in tasks), sum(t.provisional for t in tasks)])])
    title = f"Selected {train + holdout} of {count(len(result.tasks), 'task')}"
    if holdout:
        title += f", {holdout} held out"
    blocks: list[Block] = [Heading(title), Table(["Band", "Tasks", "Selected", "Provisional"], rows)]
    reasons = Counter(task.reason for task in result.tasks if task.reason)
    if reasons:
        blocks += [Heading("Left out"), Table(["", ""], [[_REASONS[why], str(n)] for why, n in reasons.items()])]
    facts = [["Rollouts", f"{result.rollouts:,}, with {sum(task.errors for task in result.tasks):,} in error"]]
    saved = result.rollouts_saved
    if saved:
        facts.append(["Saved", f"{saved:,} ({saved / (saved + result.rollouts):.1%}), by stopping early"])
    if result.manifest:
        facts.append(["Run", result.manifest.run])
    return [*blocks, "", Table(["", ""], [*facts, ["Pool", str(out) if out and train else "not written"]])]


def preview(result: Preview) -> list[Block]:
    too_large = ", but does not fit" if result.fits is False else ""
    known = result.train_tasks is not None
    rows = [
        ["Model", result.model],
        ["World", result.world],
        ["Tasks", f"{result.train_tasks} to train on, {result.test_tasks} held out" if known else "not checked"],
        ["Codec and budget", "checked" if result.tokens_checked else "not checked"],
        ["Memory", "not estimated" if result.memory_gb is None else f"about {result.memory_gb:.1f} GB at the peak"],
        ["Backend", f"{result.backend}, on {count(result.gpus, 'GPU')}" if result.gpus else result.backend],
        *([stage.name, stage.summary] for stage in result.stages),
        ["Folder", result.out],
    ]
    blocks: list[Block] = [Heading(f"Dry run: the recipe is valid{too_large}"), Table(["", ""], rows)]
    for stage in (stage for stage in result.stages if stage.command):
        words = [shlex.join(stage.command), *map(shlex.quote, stage.overrides)]
        blocks += [Heading(f"{stage.name} would start"), Code(" \\\n  ".join(words))]
    return [*blocks, Heading("Missing here" if result.missing else "Nothing is missing"), *result.missing]


def training(result: Training) -> list[Block]:
    blocks: list[Block] = synthesis(result.synthesis)[:2] if result.synthesis else []
    for one in result.stages:
        blocks += stage(one, alone=len(result.stages) == 1)
    if result.gain:
        blocks += whole_gain(result.gain)
    if not result.complete:
        blocks.append("Held-out attempts remain in error; the same command plays them again.")
    return [*blocks, Heading("Model"), result.model]


def whole_gain(pairing: Pairing, model: str = "The trained model") -> list[Block]:
    return gain(pairing, f"{model} against the starting one, on held-out tasks")


def not_finite(steps: Mapping[str, Sequence[int]]) -> list[Block]:
    return [
        Notice(f"`{name}` was NaN or infinite at {count(len(at), 'step')}: {some([*map(str, at)])}.")
        for name, at in steps.items()
    ]


def stage(result: StageResult, alone: bool = False) -> list[Block]:
    """The gain of a stage that is `alone` is the whole training's, and is told there."""
    counts = [[_counted(name), f"{number:,}"] for name, number in result.counts.items() if number]
    blocks: list[Block] = [Heading(f"{result.name}: {count(result.steps, 'step')}"), *not_finite(result.not_finite)]
    blocks += table(["", ""], counts)
    if result.stopped:
        advice = "" if result.learnt else " To go on, start a recipe from its model."
        blocks.append(f"Stopped early, as {result.stopped}.{advice}")
    apart = result.divergence
    if apart:
        change = " (95% interval of the change {:+.3f} to {:+.3f})".format(*apart.interval) if apart.interval else ""
        blocks.append(
            f"Held-out divergence from the teacher: {apart.before:.3f} to {apart.after:.3f} nats a token{change}."
        )
    if result.reranking:
        blocks += [*reranking(result.reranking), f"Value model: {result.model}"]
    if result.gain and not alone:
        blocks += gain(result.gain, f"{result.name} alone, on held-out tasks")
    return blocks


def _counted(name: str) -> str:
    return _COUNTS.get(name) or name.replace("left_out_", "episodes left out: ").replace("_", " ").capitalize()


def reranking(result: Reranking) -> list[Block]:
    rows = [
        ["The value model's pick", f"{result.picked:.1%}"],
        ["A random pick", f"{result.random:.1%}"],
        ["The best possible", f"{result.best:.1%}"],
        ["Gain over random (95%)", points(result.picked - result.random, result.interval)],
    ]
    if result.trained_on:
        rows.append(["Left out, as it was trained on them", count(len(result.trained_on), "task")])
    if result.too_few:
        rows.append(["Left out, with too few graded attempts", count(len(result.too_few), "task")])
    return [Heading(f"Best of {result.n}, on {count(len(result.tasks), 'task')}"), Table(["", ""], rows)]
