"""blame and stress."""

from typing import Annotated

import typer
from typer import Option

from forkyard.cli import options


def blame(
    run: options.Run,
    task: options.Tasks = None,
    limit: Annotated[int | None, Option(min=1, help="Only the first so many failed episodes.")] = None,
    rollouts: Annotated[int, Option(min=1, max=1000, help="At least so many from each step tried.")] = 1,
    max_rollouts: Annotated[int | None, Option(min=0, help="Start no rollout after this many.")] = None,
    max_cost: options.MaxCost = None,
    price: options.AgentPrice = None,
    base_url: Annotated[str | None, Option(metavar="URL", help="Where the model is now, if it has moved.")] = None,
    json: options.Json = False,
    markdown: options.Markdown = None,
) -> None:
    """Find the reply that lost each failed episode, by playing on from forks of it."""
    import asyncio

    from forkyard.analysis import blame as blaming
    from forkyard.cli import output
    from forkyard.models.prices import Price
    from forkyard.reporting import probing

    with output.validating(), output.long_command("the same command") as bar:
        finding = blaming.blame(
            run,
            tasks=task or (),
            limit=limit,
            rollouts=rollouts,
            max_rollouts=max_rollouts,
            max_cost=max_cost,
            price=Price.parse(price) if price else None,
            base_url=base_url,
            progress=bar,
        )
        result = asyncio.run(finding)
    output.show(result, probing.blame(result), json, markdown)
    raise typer.Exit(0 if result.complete else 3)


@options.playing
def stress(
    context: typer.Context,
    world: options.World,
    out: options.Folder = None,
    k: Annotated[int, Option("-k", "--attempts", min=1, help="Attempts at each task, in each run.")] = 4,
    only: Annotated[
        list[str] | None, Option(metavar="NAME", help="Only this disturbance, added to the table in --out; repeatable.")
    ] = None,
    json: options.Json = False,
    markdown: options.Markdown = None,
) -> None:
    """Play the same tasks under each disturbance, and show what the agent is fragile to."""
    import asyncio

    from forkyard.analysis import stress as stressing
    from forkyard.cli import output, plans
    from forkyard.reporting import probing

    plan, out = plans.from_options(world, context.params), out or options.new_folder(world)
    with output.long_command(f"--out {out}") as bars:
        result = asyncio.run(stressing.stress(plan, out, only or (), bars))
    output.show(result, probing.stress(result, out), json, markdown)
    raise typer.Exit(0 if result.complete else 3)
