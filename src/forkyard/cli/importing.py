"""import."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from forkyard.cli import options


@options.playing
def import_(
    context: typer.Context,
    files: Annotated[
        list[Path],
        Argument(metavar="FILE...", help="tau or tau2 results, message lists, OpenTelemetry spans or ATIF; .gz too."),
    ],
    world: Annotated[str, Option("--world", metavar="WORLD", help="The world to replay them on.")],
    out: Annotated[
        Path | None,
        Option(metavar="RUN", help="The run's folder; the same one is added to. By default, a new one in runs/."),
    ] = None,
    tasks: Annotated[
        Path | None, Option(metavar="FILE", help="Write no run, and add drafted tasks to this .yaml or .jsonl file.")
    ] = None,
    min_pass: options.MinPass = None,
    json: options.Json = False,
    markdown: options.Markdown = None,
    junit: options.Junit = None,
    html: options.Html = None,
) -> None:
    """Replay and grade recorded conversations as a run, or draft tasks from them.

    --agent and --model say who had them, for blame to play on with. Here only a judge is ever called.
    """
    import asyncio
    import shlex

    from forkyard.cli import output, plans
    from forkyard.cli.reading import show_report
    from forkyard.core.errors import BadInput
    from forkyard.experiment.importing import import_run
    from forkyard.improve.synthesize.drafting import draft_tasks
    from forkyard.reporting import importing
    from forkyard.scores.reliability import report

    def name(skipped: object) -> None:
        output.complain("skipped", str(skipped))

    plan = plans.from_options(world, context.params | {"k": 1})
    if tasks:
        if out or junit or html or min_pass is not None or plan.layers or plan.tasks or plan.split:
            raise BadInput("--tasks takes no --out, --junit, --html, --min-pass, --layer, --task or --split")
        with output.warnings(), output.bars() as progress:
            drafts = asyncio.run(draft_tasks(files, plan, tasks, name, progress))
        output.show(drafts.model_dump(mode="json"), importing.drafting(drafts), json, markdown)
        raise typer.Exit(2 if drafts.unreadable else 0 if drafts.drafted or drafts.known else 1)
    out = out or options.new_folder(world)
    with output.long_command(f"--out {out}") as progress:
        counts = asyncio.run(import_run(files, plan, out, name, progress))
    result = report(out)
    show_report(result, json, markdown, junit, html)
    output.complain("imported", importing.counts(counts))
    if result.failed and not json:
        output.complain("next", f"see why attempts failed with `forkyard explain {shlex.quote(str(out))}`")
    if counts.skipped or counts.stopped:
        raise typer.Exit(2 if counts.skipped else 3)
    output.exit_for(result, min_pass)
