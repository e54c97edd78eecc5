"""skills."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from forkyard.cli import options


def skills(
    context: typer.Context,
    run: options.Run,
    out: options.Folder = None,
    reshaped: Annotated[Path | None, Option(metavar="DIR", help="Also induce from what reshape accepted.")] = None,
    embedder: options.Embedder = None,
    top: Annotated[int, Option(min=1, help="Skills shown for a task.")] = 3,
    k: Annotated[int, Option("-k", "--attempts", min=1, help="At each set-aside task and each test task.")] = 4,
    max_cost: options.MaxCost = None,
    price: options.AgentPrice = None,
    base_url: Annotated[str | None, Option(metavar="URL", help="Where the model is now, if it has moved.")] = None,
    designer_model: options.Designer = None,
    designer_base_url: options.DesignerUrl = None,
    designer_key_env: options.DesignerKey = None,
    designer_price: options.DesignerPrice = None,
    json: options.Json = False,
    markdown: options.Markdown = None,
) -> None:
    """Induce skills from a run's wins and losses, and keep those that help on other tasks."""
    import asyncio

    from forkyard.cli import output, plans
    from forkyard.improve.skills import study
    from forkyard.improve.skills.records import Method
    from forkyard.models.prices import Price
    from forkyard.reporting import improving

    out = out or options.new_folder("skills")
    with output.validating(), output.long_command(f"--out {out}") as bar:
        studying = study.skills(
            run,
            out,
            reshaped=reshaped,
            designer=plans.designer(context.params),
            method=Method(top=top, k=k, **({"embedder": embedder} if embedder else {})),
            max_cost=max_cost,
            price=Price.parse(price) if price else None,
            base_url=base_url,
            progress=bar,
        )
        result = asyncio.run(studying)
    output.show(result, improving.skills(result), json, markdown)
    raise typer.Exit(0 if result.complete else 3)
