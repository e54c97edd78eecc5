"""improve."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from forkyard.cli import options


@options.designing
def improve(
    context: typer.Context,
    world: options.World,
    out: options.Folder = None,
    k: Annotated[int, Option("-k", "--attempts", min=1, help="Attempts at each task, in each run.")] = 2,
    method: Annotated[list[str] | None, Option(metavar="NAME", help="Try only this one; repeatable.")] = None,
    start: Annotated[
        Path | None,
        Option("--from", metavar="RUN", help="Learn first from this run's episodes, played or imported."),
    ] = None,
    train: Annotated[bool, Option("--train", help="Last of all, train the model too; it must be an hf/ one.")] = False,
    json: options.Json = False,
    markdown: options.Markdown = None,
) -> None:
    """Try each way to make the agent better, the cheapest first, and keep what helps on other tasks."""
    import asyncio

    from forkyard.cli import output, plans
    from forkyard.improve import loop
    from forkyard.reporting import ladder

    plan, out = plans.from_options(world, context.params), out or options.new_folder(world)
    with output.long_command(f"--out {out}") as progress:
        designer = plans.designer(context.params)
        result = asyncio.run(loop.improve(plan, out, method or (), designer, progress, start=start, train=train))
    output.show(result, ladder.improvement(result), json, markdown)
    raise typer.Exit(0 if result.complete else 3)
