"""align."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from forkyard.cli import options

if TYPE_CHECKING:
    from forkyard.rollout.manifest import Plan


@options.designing
def align(
    context: typer.Context,
    world: options.World,
    out: options.Folder = None,
    k: Annotated[int, Option("-k", "--attempts", min=1, help="Attempts at each task, in each run.")] = 2,
    rounds: Annotated[int, Option(min=1, max=100, help="The most; it stops when nothing new is found.")] = 4,
    forks: Annotated[int, Option(min=1, help="The most in the search from one rejected call.")] = 400,
    transfer_agent: Annotated[list[str] | None, Option(metavar="AGENT", help="Also test with it; repeatable.")] = None,
    transfer_model: Annotated[list[str] | None, Option(metavar="MODEL", help="Also test with it; repeatable.")] = None,
    verify: Annotated[Path | None, Option(metavar="FILE", help="Only run this interface's experiments again.")] = None,
    approve: Annotated[bool, Option("--approve", help="With --verify: you have read it, so serve may use it.")] = False,
    json: options.Json = False,
    markdown: options.Markdown = None,
) -> None:
    """Find a world's hidden rules by experiment, and write an interface that tells the agent."""
    import asyncio

    from forkyard.cli import output, plans
    from forkyard.core.errors import BadInput
    from forkyard.improve.align import loop
    from forkyard.improve.align.records import Effort
    from forkyard.models.settings import ModelSettings
    from forkyard.reporting import improving

    plan = plans.from_options(world, context.params)
    if verify:
        raise typer.Exit(0 if _verify(plan, verify, approve, json, markdown) else 1)
    if approve or (transfer_model and not plan.model):
        raise BadInput("--approve needs --verify FILE" if approve else "--transfer-model needs --model")
    sampling = plan.model.model_dump(include={"temperature", "top_p", "top_k", "max_tokens"}) if plan.model else {}
    with output.validating():
        models = tuple(ModelSettings(name=name, **sampling).beside(plan.model) for name in transfer_model or ())
        effort = Effort(rounds=rounds, forks=forks, agents=tuple(transfer_agent or ()), models=models)
    out = out or options.new_folder(world)
    with output.long_command(f"--out {out}") as bar:
        result = asyncio.run(loop.align(plan, out, effort, plans.designer(context.params), bar))
    output.show(result, improving.alignment(result), json, markdown)
    raise typer.Exit(0 if result.complete else 3)


def _verify(plan: "Plan", file: Path, approving: bool, json: bool, markdown: Path | None) -> bool:
    import asyncio

    from forkyard.cli import output
    from forkyard.improve.align import records
    from forkyard.improve.align import soundness as gate
    from forkyard.reporting import improving
    from forkyard.worlds.registry import open_world

    async def run() -> records.Verification:
        interface = records.read_interface(file)
        async with open_world(plan.world, plan.options) as world:
            return records.Verification(rules=tuple(await gate.verify(world, interface)))

    with output.warnings():
        result = asyncio.run(run())
    records.keep_verification(file, result)
    blocks, broken = improving.verification(result), any(one.fault for one in result.rules)
    if approving and not broken:
        records.approve(file)
        blocks += [f"{file} is approved until it is edited."]
    output.show(result, blocks, json, markdown)
    return not broken
