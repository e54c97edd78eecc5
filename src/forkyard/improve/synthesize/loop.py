"""Proposing, building and sifting."""

import json
from pathlib import Path

from forkyard.core.errors import AttemptError, BadInput
from forkyard.core.protocols import Progress, World, no_progress
from forkyard.experiment.held_out import HeldOut, for_evaluation
from forkyard.experiment.opening import open_experiment
from forkyard.files.writing import write_text
from forkyard.improve.synthesize import ideas
from forkyard.improve.synthesize.building import TaskWriter, as_line
from forkyard.improve.synthesize.novelty import prints
from forkyard.improve.synthesize.records import FILE, ProposedTask, Synthesis, SynthesisConfig
from forkyard.models.settings import ModelSettings
from forkyard.rollout.manifest import Plan
from forkyard.rollout.schedule import each
from forkyard.worlds import added

RESULT = "synthesis.json"


async def synthesize(
    plan: Plan, out: str | Path, designer: ModelSettings, order: SynthesisConfig, progress: Progress = no_progress
) -> Synthesis:
    """The plan's model, if it has one, makes the trial attempts. The designer never sees an evaluation task."""
    real = ideas.read_conversations(Path(order.conversations)) if order.conversations else []
    proposed, built, out = list[str](), dict[str, ProposedTask](), Path(out)
    if (out / "schema.sql").exists() or (out / "world.yaml").exists() or (out / "tools.py").exists():
        raise BadInput(f"{out} holds a world, whose tasks would be overwritten; choose another --out")
    trying = {"k": max(order.attempts, 1)} if plan.model else {"agent": "idle"}
    async with open_experiment(plan.model_copy(update=trying), out) as experiment:
        await added.adopt(experiment.world, [])
        held = HeldOut(filter(for_evaluation, experiment.world.tasks))
        examples = [task for task in experiment.tasks if task.stands_alone and not held.why(task)]
        asked, told = await experiment.add_designer(designer), await _describe(experiment.world)
        writer = TaskWriter(experiment, asked, order, told, examples)

        async def build(idea: str) -> None:
            built[idea] = await writer.build(idea)
            progress("tasks", len(built), len(proposed), f"{sum(c.fate == 'kept' for c in built.values())} valid")

        with experiment.within_budget():
            if real:
                proposed = await ideas.from_conversations(asked, told, real[: order.count], plan.concurrency)
            else:
                proposed = await ideas.from_tools(asked, told, examples, order.count)
            await each(proposed, build, max(1, plan.concurrency // max(order.attempts, 1)))
        candidates = await _sift(experiment.world, [built[idea] for idea in proposed if idea in built])
        result = Synthesis(file=None, candidates=tuple(candidates), cost=experiment.cost, complete=experiment.complete)
        if result.kept:
            write_text(out / FILE, "".join(map(as_line, result.kept)))
            result = result.model_copy(update={"file": str(out / FILE)})
        write_text(out / RESULT, result.model_dump_json(indent=1))
    return result


async def _describe(world: World) -> str:
    try:
        async with world.open(world.tasks[0], 0) as instance:
            briefing = instance.briefing
    except AttemptError as error:
        raise BadInput(f"task {world.tasks[0].id} does not open: {error}") from None
    tools = "\n".join(json.dumps(tool.model_dump(), ensure_ascii=False) for tool in briefing.tools)
    return f"<instructions>\n{briefing.instructions}\n</instructions>\n\n<tools>\n{tools}\n</tools>"


async def _sift(world: World, candidates: list[ProposedTask]) -> list[ProposedTask]:
    whole = await added.with_tasks(world, [candidate.task for candidate in candidates if candidate.task])
    known = await prints(whole, whole.tasks)
    new = {one.task.id: one for one in known[len(world.tasks) :]}
    known, sifted = sorted(known[: len(world.tasks)], key=lambda one: not for_evaluation(one.task)), []
    for candidate in candidates:
        own = new.get(candidate.task.id) if candidate.task else None
        twin = next((other.task for other in known if own and own.repeats(other)), None)
        if twin:
            fate = "overlap" if for_evaluation(twin) else "duplicate"
            candidate = candidate.model_copy(update={"fate": fate, "reason": f"it repeats {twin.id}"})
        elif own:
            known.append(own)
        sifted.append(candidate)
    return sifted
