"""explain."""

from typing import Annotated

import typer
from typer import Option

from forkyard.cli import options


def explain(
    context: typer.Context,
    run: options.Run,
    task: Annotated[
        list[str] | None, Option(metavar="ID", help="Only this task, with each attempt's whole repair; repeatable.")
    ] = None,
    world: Annotated[str | None, Option(help="Where the world is now, if it has moved.")] = None,
    designer_model: Annotated[
        str | None, Option(metavar="MODEL", help="Also asked for a title and a line of the policy for each cause.")
    ] = None,
    designer_base_url: options.DesignerUrl = None,
    designer_key_env: options.DesignerKey = None,
    designer_price: options.DesignerPrice = None,
    max_cost: options.MaxCost = None,
    json: options.Json = False,
    markdown: options.Markdown = None,
) -> None:
    """Say why attempts failed, by finding the smallest edits after which their replays pass."""
    import asyncio

    from forkyard.analysis.explain import command
    from forkyard.cli import output, plans
    from forkyard.reporting import explaining

    designer = plans.designer(context.params)
    with output.long_command("the same command") as bar:
        work = command.explain(run, tasks=task or (), world=world, designer=designer, max_cost=max_cost, progress=bar)
        result = asyncio.run(work)
    output.show(result, explaining.explanation(result, in_full=bool(task)), json, markdown)
