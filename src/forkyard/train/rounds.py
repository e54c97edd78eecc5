"""Reshaping in rounds: the agent learns from one round's tasks, and the next is aimed at what it has become."""

from pathlib import Path

from forkyard.core.errors import BadInput
from forkyard.core.protocols import Progress, labelled, no_progress
from forkyard.core.records import Record
from forkyard.improve.reshape.loop import reshape
from forkyard.improve.reshape.records import Aim, Reshaping
from forkyard.improve.skills.records import Method
from forkyard.improve.skills.study import skills_of_round
from forkyard.layers.skills import Skill
from forkyard.models.embeddings import Embedder
from forkyard.models.settings import ModelSettings
from forkyard.rollout.manifest import Plan
from forkyard.train.recipes.files import read_recipe
from forkyard.train.recipes.methods import StageEntry
from forkyard.train.recipes.recipe import Recipe
from forkyard.train.training import run_recipe


class Round(Record):
    folder: str
    reshaping: Reshaping
    improved: str | None = None  # the trained model, or the file of skills


class Rounds(Record):
    rounds: tuple[Round, ...]
    planned: int
    complete: bool


async def reshape_in_rounds(
    plan: Plan,
    out: Path,
    aim: Aim,
    designer: ModelSettings | None,
    rounds: int,
    recipe: Path | None,
    method: Method,
    progress: Progress = no_progress,
) -> Rounds:
    """One round with no recipe writes to `out` itself. The cost limit is for all rounds together."""
    training = read_recipe(recipe) if recipe else None
    if training and not (plan.model and plan.model.provider == "hf" and any(s.grpo for s in training.stages)):
        raise BadInput("--recipe needs --model hf/REPO_OR_FOLDER, and a recipe with a grpo stage")
    if rounds > 1 and not (training or designer):
        raise BadInput("--rounds needs a way to improve the agent: --recipe, or --designer-model to induce skills")
    if rounds > 1 and not training:
        async with Embedder(method.embedder) as embedder:
            await embedder.embed(["A trial, before anything is paid for."])
    done: list[Round] = []
    skills: list[Skill] = []
    own_layers = plan.layers
    complete = True
    for number in range(1, rounds + 1):
        folder = out / f"round-{number}" if rounds > 1 or training else out
        result = await reshape(plan, folder, aim, designer, labelled(progress, f"round {number}"))
        improved = None
        plan = _after_spending(plan, result.cost)
        complete = result.complete
        if complete and result.in_band and training and plan.model:
            trained = await run_recipe(_recipe_for_round(training, plan, folder), out / f"trained-{number}", progress)
            improved = trained.model
            plan = plan.model_copy(update={"model": plan.model.model_copy(update={"name": improved})})
        elif complete and result.in_band and designer and rounds > 1:
            study = await skills_of_round(plan, folder, out / f"skills-{number}", designer, method, progress)
            plan = _after_spending(plan, study.cost)
            complete = study.complete
            for bank in study.banks:
                if not (bank.file and complete):
                    continue
                improved = bank.file
                skills += bank.kept
                plan = plan.model_copy(update={"layers": (*own_layers, method.layer(skills))})
        done.append(Round(folder=str(folder), reshaping=result, improved=improved))
        if not improved:
            break
    return Rounds(rounds=tuple(done), planned=rounds, complete=complete)


def _after_spending(plan: Plan, cost: float | None) -> Plan:
    return plan if plan.max_cost is None else plan.model_copy(update={"max_cost": max(0, plan.max_cost - (cost or 0))})


def _recipe_for_round(recipe: Recipe, plan: Plan, folder: Path) -> Recipe:
    """Its GRPO stages, from this round's model and on this round's tasks."""
    assert plan.model is not None
    own = {"reshaped": str(folder.resolve())}
    stages = tuple(StageEntry(grpo=stage.grpo.model_copy(update=own)) for stage in recipe.stages if stage.grpo)
    return recipe.model_copy(
        update={"model": recipe.model.model_copy(update={"name": plan.model.name}), "stages": stages}
    )
