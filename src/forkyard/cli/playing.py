"""eval and regrade."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from forkyard.cli import options


@options.playing
def evaluate(
    context: typer.Context,
    world: options.World,
    out: Annotated[
        Path | None,
        Option(metavar="RUN", help="The run's folder; the same one resumes. By default, a new one in runs/."),
    ] = None,
    k: Annotated[int, Option("-k", "--attempts", min=1, help="Attempts at each task.")] = 1,
    executor: Annotated[Literal["local", "ray"], Option(help="ray: on the cluster at RAY_ADDRESS.")] = "local",
    min_pass: options.MinPass = None,
    explain_seconds: Annotated[
        float, Option(min=0, help="Spend at most this long on finding the causes of failures; 0 for none.")
    ] = 5,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the plan and its likely cost; call no model.")] = False,
    json: options.Json = False,
    markdown: options.Markdown = None,
    junit: options.Junit = None,
    html: options.Html = None,
) -> None:
    """Play every task k times and report how reliable the agent is."""
    import asyncio
    import shlex
    from functools import partial

    from forkyard.analysis.explain.command import explain_failures
    from forkyard.cli import output, plans
    from forkyard.cli.reading import show_report
    from forkyard.experiment import evaluation
    from forkyard.reporting import reports
    from forkyard.scores.reliability import report

    plan, out = plans.from_options(world, context.params), out or options.new_folder(world)
    if dry_run:
        with output.warnings():
            manifest, estimate = asyncio.run(evaluation.dry_run(plan, out))
        fields = {"planned": len(manifest.tasks) * k, **manifest.model_dump(mode="json")}
        fields["estimate"] = estimate.model_dump(mode="json")
        output.show(fields, reports.plan(manifest, estimate), json, markdown)
        return
    with output.long_command(f"--out {out}") as progress:
        explaining = partial(explain_failures, seconds=explain_seconds) if explain_seconds else None
        asyncio.run(evaluation.evaluate(plan, out, progress, explaining))
    result = report(out)
    show_report(result, json, markdown, junit, html)
    if result.failed and not json:
        run = shlex.quote(str(out))
        advice = f"see the repairs with `forkyard explain {run}`, and the attempts with `forkyard view {run}`"
        if plan.split == "test":
            advice += ". A fix that is chosen from these tasks cannot be proved on them"
        output.complain("next", advice)
    output.exit_for(result, min_pass)


def regrade(
    run: options.Run,
    world: Annotated[str | None, Option(help="Where the world is now, if it has moved.")] = None,
    judge_model: Annotated[
        str | None, Option(metavar="MODEL", help="Ask this judge every rubric again.", rich_help_panel=options.OTHERS)
    ] = None,
    judge_base_url: options.OtherUrl = None,
    judge_key_env: options.OtherKey = None,
    judge_price: options.OtherPrice = None,
    json: options.Json = False,
    markdown: options.Markdown = None,
) -> None:
    """Grade a run's episodes again with the world as it is now, without new rollouts."""
    import asyncio

    from forkyard.cli import output, plans
    from forkyard.core.errors import BadInput
    from forkyard.experiment import regrade as regrading
    from forkyard.reporting import reports
    from forkyard.scores.reliability import report

    if not judge_model and (judge_base_url or judge_key_env or judge_price):
        raise BadInput("the judge's address, key and price need --judge-model")
    with output.validating():
        judge = plans.settings(judge_model, judge_base_url, judge_key_env, judge_price)
    with output.warnings():
        changes = asyncio.run(regrading.regrade(run, world, judge))
    result = report(run)
    fields = {**result.model_dump(mode="json"), "changed": [change.model_dump() for change in changes]}
    output.show(fields, [*reports.report(result), *reports.regraded(changes)], json, markdown)
    raise typer.Exit(3 if result.errors else 0)
