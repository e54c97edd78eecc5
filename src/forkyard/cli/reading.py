"""report, compare and export."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Option

from forkyard.cli import options, streams

if TYPE_CHECKING:
    from forkyard.core.episodes import Role
    from forkyard.scores.reliability import Report


def report(
    run: options.Run,
    min_pass: options.MinPass = None,
    price: options.AgentPrice = None,
    user_price: options.OtherPrice = None,
    judge_price: options.OtherPrice = None,
    json: options.Json = False,
    markdown: options.Markdown = None,
    junit: options.Junit = None,
    html: options.Html = None,
) -> None:
    """Show a run's reliability, finished or not."""
    from forkyard.cli import output
    from forkyard.models.prices import Price
    from forkyard.scores import reliability

    prices: dict[Role, str | None] = {"agent": price, "user": user_price, "judge": judge_price}
    result = reliability.report(run, {role: Price.parse(text) for role, text in prices.items() if text})
    show_report(result, json, markdown, junit, html)
    if min_pass is not None:
        output.exit_for(result, min_pass)


def show_report(result: "Report", json: bool, markdown: Path | None, junit: Path | None, html: Path | None) -> None:
    from forkyard.cli import output
    from forkyard.reporting import junit as xml
    from forkyard.reporting import reports

    output.show(result, reports.report(result), json, markdown)
    if junit:
        output.write(junit, xml.report(result))
    if html:
        from forkyard.viewer.file import to_html

        output.write(html, to_html(result))


def compare(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN RUN...", help="The baseline, then the others.")],
    fail_on_regression: Annotated[
        bool, Option("--fail-on-regression", help="Exit with 1 if pass@1 falls, tasks break or unsafe attempts rise.")
    ] = False,
    force: Annotated[bool, Option("--force", help="Go on although the user or judge models differ.")] = False,
    json: options.Json = False,
    markdown: options.Markdown = None,
    junit: options.Junit = None,
) -> None:
    """Compare runs, paired by task."""
    from forkyard.cli import output
    from forkyard.reporting import comparing
    from forkyard.reporting import junit as xml
    from forkyard.scores import comparison

    result = comparison.compare(*runs, force=force)
    output.show(result, comparing.comparison(result), json, markdown)
    if junit:
        output.write(junit, xml.comparison(result))
    if fail_on_regression:
        for pairing in result.comparisons:
            for reason in pairing.reasons:
                output.complain("regression", f"{pairing.run}: {reason.message}")
        if not result.complete:
            output.complain("incomplete", "attempts lack a verdict, or most of the baseline's tasks are left out")
        raise typer.Exit(1 if result.regression else 0 if result.complete else 3)


def export(
    run: options.Run,
    format: Annotated[
        Literal["jsonl", "atif", "sft"],
        Option(help="jsonl: every episode. atif: as trajectories. sft: passes on training tasks."),
    ] = "jsonl",
) -> None:
    """Print a run's episodes, one a line, finished or not."""
    import asyncio
    import json
    from collections import Counter

    from forkyard.cli import output
    from forkyard.experiment.held_out import HeldOut, for_evaluation, known_tasks
    from forkyard.reporting.blocks import count
    from forkyard.rollout.atif import to_atif
    from forkyard.rollout.export import to_jsonl, to_sft
    from forkyard.rollout.store import read_run

    left_out = Counter[str]()
    with read_run(run) as store, output.warnings():
        held = HeldOut(filter(for_evaluation, asyncio.run(known_tasks(store)) if format == "sft" else ()))
        plan = store.manifest.plan
        barred = {task.id for task in store.manifest.tasks if held.why(task)}
        for episode in store.episodes():
            if streams.output_error():
                return
            if format == "jsonl":
                print(json.dumps(to_jsonl(episode)))
            elif episode.verdict and not episode.trainable:
                left_out["whose verdict cannot be trusted as a reward"] += 1
            elif format == "atif":
                trajectory = to_atif(episode, plan.agent, plan.model.name if plan.model else None)
                if trajectory:
                    print(json.dumps(trajectory))
                else:
                    left_out["in which nothing was said"] += 1
            elif episode.task in barred:
                left_out["of evaluation tasks"] += 1
            elif episode.outcome == "pass" and to_sft(episode):
                print("\n".join(map(json.dumps, to_sft(episode))))
            else:
                left_out["without a pass to learn from"] += 1
    if left_out:
        output.complain("left out", ", ".join(f"{count(n, 'episode')} {why}" for why, n in left_out.items()))
