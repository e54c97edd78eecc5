"""reshape."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from forkyard.cli import options


@options.designing
def reshape(
    context: typer.Context,
    world: options.World,
    out: options.Folder = None,
    band: Annotated[str, Option(metavar="LOW,HIGH", help="The pass rates to aim for.")] = "0.3,0.7",
    candidates: Annotated[int, Option(min=1, help="The most to try on a task.")] = 12,
    k: Annotated[int, Option("-k", "--attempts", min=8, help="At most in a test, and all in a confirming run.")] = 32,
    rounds: Annotated[int, Option(min=1, max=100, help="Reshape, improve the agent, and reshape again.")] = 1,
    recipe: Annotated[
        Path | None, Option(metavar="FILE", help="Trains the agent after each round; without it, skills are induced.")
    ] = None,
    embedder: options.Embedder = None,
    json: options.Json = False,
    markdown: options.Markdown = None,
) -> None:
    """Wrap tasks in layers until the agent passes each about half the time."""
    import asyncio

    from forkyard.cli import output, plans
    from forkyard.core.errors import BadInput
    from forkyard.improve.reshape.records import Aim
    from forkyard.improve.skills.records import Method
    from forkyard.reporting import improving
    from forkyard.train.rounds import reshape_in_rounds

    plan, out = plans.from_options(world, context.params), out or options.new_folder(world)
    ends = band.replace(",", " ").split()
    if len(ends) != 2:
        raise BadInput(f"--band {band}: give two pass rates, as in 0.3,0.7")
    with output.validating():
        aim = Aim.model_validate({"low": ends[0], "high": ends[1], "candidates": candidates, "attempts": k})
        method = Method(embedder=embedder) if embedder else Method()
    designer = plans.designer(context.params)
    with output.long_command(f"--out {out}") as bar:
        result = asyncio.run(reshape_in_rounds(plan, out, aim, designer, rounds, recipe, method, bar))
    output.show(result, improving.rounds(result), json, markdown)
    raise typer.Exit(0 if result.complete else 3)
