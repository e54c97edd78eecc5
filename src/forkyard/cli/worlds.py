"""init and check."""

from pathlib import Path
from typing import Annotated

import typer

from forkyard.cli import options


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    database: Annotated[
        str | None, typer.Option(metavar="DB", help="Start from a copy of this SQLite file or postgresql:// address.")
    ] = None,
    app: Annotated[
        str | None,
        typer.Option(
            metavar="MODULE:NAME",
            help="Test an application with its own tools: a Python function from the user's text to the reply, "
            "or FILE.yaml for any program. Without --database, write a tiny one to edit.",
        ),
    ] = None,
    rows: Annotated[
        int | None, typer.Option(min=0, help="Keep this many rows of each table, and all that they refer to.")
    ] = None,
    root: Annotated[
        str | None,
        typer.Option("--from", metavar="TABLE", help="Keep --rows of this table, and all that belongs to them."),
    ] = None,
    mask: Annotated[
        list[str] | None, typer.Option(metavar="TABLE.COLUMN", help="Replace its values with made-up ones; repeatable.")
    ] = None,
) -> None:
    """Write a small working world to edit."""
    import asyncio
    import shlex

    from forkyard.core.errors import BadInput
    from forkyard.worlds.database.starting import application, scaffold

    if not database and (rows is not None or root or mask):
        raise BadInput("--rows, --from and --mask need --database")
    name, agent, lines = shlex.quote(str(folder)), None, []
    if database:
        agent = application.existing(app) if app is not None else None
        masks = [name.strip() for names in mask or () for name in names.split(",")]
        lines = asyncio.run(scaffold.from_database(folder, database, rows, root, masks, with_tools=not agent))
        lines += application.advice(agent) if agent else []
    elif app is not None:
        agent = application.write_sample(folder, app)
    else:
        scaffold.from_template(folder)
    playing = f"{shlex.quote(f'app:{agent}')} --model openai/NAME" if agent else "solution"
    first = "Next"
    if database and agent:
        first = f"Replace the drafts in {folder / 'tasks.yaml'} with what your users ask. Next"
        playing += " --split train"
    lines += [
        f"Wrote a world in {folder}. {first}:",
        f"  forkyard check {name}",
        f"  forkyard eval {name} --agent {playing}",
    ]
    if not agent:
        lines.append(
            "To test an agent that has its own tools, use `forkyard init DIR --database DB --app MODULE:NAME`."
        )
    print("\n".join(lines))


def check(
    world: options.World,
    split: options.Split = None,
    task: options.Tasks = None,
    option: options.WorldOptions = None,
    conformance: Annotated[
        bool, typer.Option("--conformance", help="Also check that the world repeats, forks and grades as any must.")
    ] = False,
    layer: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Also check each layer in this file likewise; repeatable.")
    ] = None,
    json: options.Json = False,
    markdown: options.Markdown = None,
) -> None:
    """Find broken tasks, with no model."""
    import asyncio

    from forkyard.analysis import checks
    from forkyard.analysis.conformance import SAMPLE, check_layer, check_world
    from forkyard.cli import output
    from forkyard.core.tasks import Problem, choose
    from forkyard.layers.files import read_layers
    from forkyard.reporting.blocks import count
    from forkyard.worlds.registry import folders_of, open_world

    layers = read_layers(*layer or ())

    async def run() -> tuple[int, list[Problem]]:
        async with open_world(world, options.pairs(option)) as opened:
            chosen = choose(opened.tasks, split, task or (), opened.traits.default_split)
            problems = await checks.check(opened, split, task or ())
            if conformance:
                problems += await check_world(opened, chosen if task else chosen[:SAMPLE])
            for spec in layers:
                [name] = spec
                for problem in await check_layer(spec, opened, chosen if task else None, folders_of(world)):
                    problems.append(Problem(task=problem.task, message=f"layer {name}: {problem.message}"))
            return len(chosen), problems

    with output.warnings():
        tasks, problems = asyncio.run(run())
    lines = [*map(str, problems), f"{count(tasks, 'task')}, {count(len(problems), 'problem')}"]
    conformed = [name for spec in layers for name in spec]
    if conformance:
        conformed.insert(0, "the world")
    if conformed:
        lines.insert(-1, f"Checked for conformance: {', '.join(conformed)}")
    output.show({"tasks": tasks, "problems": [problem.model_dump() for problem in problems]}, lines, json, markdown)
    raise typer.Exit(1 if problems else 0)
