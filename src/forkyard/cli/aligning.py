"""align."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from forkyard.cli import options

if TYPE_CHECKING:
    from forkyard.cli.output import Block
    from forkyard.improve.align.records import Alignment, Figures
    from forkyard.runs.manifest import Plan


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
    with output.resumable(f"--out {out}"), output.warnings(), output.bars() as bar:
        result = asyncio.run(loop.align(plan, out, effort, plans.designer(context.params), bar))
    output.show(result, sheet(result), json, markdown)
    raise typer.Exit(0 if result.complete else 3)


def _verify(plan: "Plan", file: Path, approving: bool, json: bool, markdown: Path | None) -> bool:
    import asyncio

    from forkyard.cli import output
    from forkyard.improve.align import gate, records
    from forkyard.worlds.registry import open_world

    async def run() -> records.Verification:
        interface = records.read_interface(file)
        async with open_world(plan.world, plan.options) as world:
            return records.Verification(rules=tuple(await gate.verify(world, interface)))

    with output.warnings():
        result = asyncio.run(run())
    broken = [[one.rule, one.fault] for one in result.rules if one.fault]
    blocks: list[Block] = [
        output.Heading(f"{len(result.rules) - len(broken)} of {output.count(len(result.rules), 'rule')} hold")
    ]
    blocks += [output.Table(["Rule", "No longer holds, as"], broken)] if broken else []
    if approving and not broken:
        records.approve(file)
        blocks += [f"{file} is approved until it is edited."]
    output.show(result, blocks, json, markdown)
    return not broken


def sheet(result: "Alignment") -> list["Block"]:
    from forkyard.cli.output import Heading, Table, count
    from forkyard.cli.sheets import dollars, points, share

    def cells(figures: "Figures") -> list[str]:
        return [share(figures.success), share(figures.invalid_rate), f"{figures.tokens:,.0f}", f"{figures.seconds:.1f}"]

    title = (
        f"Version {result.kept} is in {result.file}" if result.file else f"No interface was written: {result.reason}"
    )
    blocks: list[Block] = [Heading(title), *(r for v in result.versions if v.number == result.kept for r in v.rules)]
    if rows := [
        [
            str(v.number),
            v.by,
            str(len(v.rules)),
            points(v.gain.change, v.gain.interval) if v.gain else "",
            v.rejected or "",
        ]
        for v in result.versions
    ]:
        blocks += [Heading(f"On {count(len(result.set_aside), 'set-aside task')}")]
        blocks += [Table(["Version", "By", "Rules", "Change (95%)", "Rejected, as"], rows)]
    if rows := [
        [
            one.agent,
            one.model or "",
            *map(" to ".join, zip(cells(one.before), cells(one.after), strict=True)),
            points(one.gain.change, one.gain.interval),
        ]
        for one in result.transfers
    ]:
        blocks += [Heading(f"On {count(result.transfers[0].gain.tasks, 'test task')}, before and after")]
        blocks += [Table(["Agent", "Model", "Success", "Invalid", "Tokens", "Seconds", "Change (95%)"], rows)]
        blocks += [
            f"Bare failures: {result.explained_failures} with a fault that it explains, {result.other_failures} others."
        ]
    elif result.file and result.complete:
        blocks += ["The world has no test split, so the gain above, which chose the version, is optimistic."]
    blocks += [f"Dropped as a way around a guard: {guard}" for guard in result.guards]
    spent = f" for {dollars(result.cost)}" if result.cost is not None else ""
    blocks += [f"It played {count(result.attempts, 'attempt')}{spent}, and stopped: {result.stopped}."]
    return [*blocks, *([] if result.complete else ["It is incomplete; the same --out goes on."])]
