"""A recipe's stages in order, each with its place in the training folder."""

from pathlib import Path
from typing import Any

from forkyard.train.recipes.recipe import Recipe
from forkyard.train.setup import StageJob
from forkyard.train.stages.base import Stage
from forkyard.train.stages.grpo import GrpoStage
from forkyard.train.stages.imitation import DistilStage, SftStage
from forkyard.train.stages.value import ValueStage

KINDS: dict[str, type[Stage[Any]]] = {"sft": SftStage, "distil": DistilStage, "grpo": GrpoStage, "value": ValueStage}


def stages_of(recipe: Recipe, out: Path) -> list[Stage[Any]]:
    """Each starts from the policy of the one before, and the last policy is OUT/model. A value model stands apart."""
    entries = dict(zip(recipe.stage_names, recipe.stages, strict=True))
    policies = [name for name, entry in entries.items() if KINDS[entry.kind].trains_policy]
    last = (policies or recipe.stage_names)[-1]
    stages = []
    policy = recipe.model.name
    for name, entry in entries.items():
        kind = KINDS[entry.kind]
        target = (out if name == last else out / name).resolve() / "model"
        if kind.trains_policy:
            start = policy
            policy = f"hf/{target}"
        else:
            start = (entry.settings.own_model or recipe.model).name
        stages.append(kind(recipe, entry.settings, StageJob(start, out / name, target)))
    return stages
