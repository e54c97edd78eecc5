"""select, train and rerank."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from forkyard.cli import options


@options.playing
def select(
    context: typer.Context,
    source: Annotated[str, Argument(metavar="RUN|WORLD", help="A run, or a world to probe with --model.")],
    out: Annotated[Path | None, Option(metavar="POOL", help="The file to write the pool to.")] = None,
    bands: Annotated[
        str, Option(help="Those to keep, of too_hard, hard, medium, easy, too_easy.")
    ] = "hard,medium,easy",
    min_attempts: Annotated[int, Option(min=1, help="Graded attempts that a task needs.")] = 3,
    exclude: Annotated[
        list[str] | None, Option(metavar="RUN|WORLD|FILE", help="Evaluation tasks to keep out; repeatable.")
    ] = None,
    gate: Annotated[str | None, Option(metavar="RUN", help="Keep only tasks that this stronger run passed.")] = None,
    gate_passes: Annotated[int, Option(min=1, help="How often it must have passed them.")] = 1,
    holdout: Annotated[float, Option(help="The share of the selected tasks to hold out.")] = 0,
    seed: Annotated[int, Option(help="Fixes the split, and a local model's samples.")] = 0,
    run: Annotated[
        Path | None, Option("--run", metavar="RUN", help="Where a probe keeps its episodes; by default beside POOL.")
    ] = None,
    k: Annotated[int, Option("-k", "--attempts", min=1, help="The most attempts that a probe makes at a task.")] = 8,
    agent: options.Agent = "tools",
    split: options.Split = None,
    task: options.Tasks = None,
    model: options.Model = None,
    json: options.Json = False,
    markdown: options.Markdown = None,
) -> None:
    """Pick the tasks worth training on: those that the model sometimes passes."""
    import asyncio

    from forkyard.analysis import selection
    from forkyard.analysis.pool import Criteria, refuse_overwriting
    from forkyard.cli import output, plans
    from forkyard.core.errors import BadInput, CheckFailed
    from forkyard.files.records import write_record
    from forkyard.reporting import training as reporting
    from forkyard.rollout.store import FILE

    with output.validating():
        kept = {"bands": bands.replace(",", " ").split(), "exclude": exclude or (), "min_attempts": min_attempts}
        criteria = Criteria(gate=gate, gate_passes=gate_passes, holdout=holdout, seed=seed, **kept)  # type: ignore[arg-type]
    if out:
        refuse_overwriting(out)
    if Path(source, FILE).is_file() or Path(source).name == FILE:
        if model or split or task or run:
            raise BadInput(f"{source} is a run; --model, --split, --task and --run are for probing a world")
        with output.warnings():
            pool = asyncio.run(selection.select(source, criteria))
    elif not model and agent == "tools":
        raise BadInput(f"{source} is not a run (it has no {FILE}); to probe a world, give --model")
    else:
        plan = plans.from_options(source, context.params)
        run = run or (out.with_name(f"{out.stem}-probe") if out else options.new_folder(source))
        with output.long_command(f"--run {run}") as progress:
            pool = asyncio.run(selection.probe(plan, run, criteria, progress))
    if out and pool.side("train"):
        write_record(out, pool)
    output.show(pool, reporting.pool(pool, out), json, markdown)
    if any(task.errors for task in pool.tasks):
        output.complain("warning", "attempts in error were set aside; playing the run again retries them")
    if not pool.side("train"):
        if not any(task.passed + task.failed for task in pool.tasks) and pool.rollouts:
            raise typer.Exit(3)
        raise CheckFailed(
            "no task is selected, so no pool was written; try more attempts, other --bands or a warm start"
        )


def train(
    recipe: Annotated[
        Path, Argument(metavar="RECIPE.yaml", help="What to train, and how; or a training's folder, to resume it.")
    ],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The same one resumes. By default, runs/ and the recipe's name.")
    ] = None,
    seed: Annotated[int | None, Option(help="In place of the recipe's.")] = None,
    world: Annotated[
        str | None, Option("--world", metavar="WORLD", help="In place of the recipe's, such as its address on `serve`.")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show what would start and what is missing; download and write nothing.")
    ] = False,
    gpu_gb: Annotated[
        float | None, Option(min=1, max=10_000, help="With --dry-run: estimate memory for a GPU of this size.")
    ] = None,
    json: options.Json = False,
    markdown: options.Markdown = None,
) -> None:
    """Train a model on a world's verdicts, and compare it with the starting model on held-out tasks."""
    import asyncio
    import sys
    from contextlib import redirect_stdout

    from forkyard.cli import output
    from forkyard.core.errors import BadInput
    from forkyard.reporting import training as reporting
    from forkyard.train import identity, preview, training
    from forkyard.train.recipes.files import read_recipe

    if gpu_gb and not dry_run:
        raise typer.BadParameter(
            "it needs --dry-run, since training uses the device that it finds", param_hint="--gpu-gb"
        )
    if not (recipe / identity.FILE).is_file():
        read = read_recipe(recipe, seed, world)
        out = out or Path("runs", f"train-{recipe.stem}" + ("" if seed is None else f"-{seed}"))
    elif out or world or seed is not None:
        raise BadInput(f"{recipe} is a training to resume; --out, --seed and --world are for a recipe's file")
    else:
        read, out = identity.read_claim(recipe)[0], recipe
    if dry_run:
        with output.warnings():
            shown = asyncio.run(preview.preview(read, out, gpu_gb))
        output.show(shown, reporting.preview(shown), json, markdown)
        return
    with output.long_command(f"--out {out}") as progress, redirect_stdout(sys.stderr):
        result = asyncio.run(training.run_recipe(read, out, progress))
    output.show(result, reporting.training(result), json, markdown)
    raise typer.Exit(0 if result.complete else 3)


def rerank(
    run: options.Run,
    model: Annotated[str, Option(help="A value model's folder, as hf/DIR, vllm/DIR or sglang/DIR.")],
    n: Annotated[int | None, Option("-n", min=1, help="Attempts to pick from; by default the run's k.")] = None,
    base_url: options.Url = None,
    key_env: options.Key = None,
    json: options.Json = False,
    markdown: options.Markdown = None,
) -> None:
    """Pick the best of N attempts with a value model, beside a random pick and the best possible."""
    import asyncio

    from forkyard.cli import output
    from forkyard.models.settings import ModelSettings
    from forkyard.reporting import training as reporting
    from forkyard.train.value import rerank as reranking

    with output.validating():
        settings = ModelSettings(name=model, base_url=base_url, key_env=key_env)
    with output.warnings(), output.bars() as progress:
        result = asyncio.run(reranking.rerank(run, settings, n, progress))
    output.show(result, reporting.reranking(result), json, markdown)
