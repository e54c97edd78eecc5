"""Where in a training folder each stage works."""

from collections.abc import Iterator
from pathlib import Path

from forkyard.train.recipes.methods import Grpo, Supervised, Value
from forkyard.train.recipes.recipe import Recipe
from forkyard.train.setup import StageJob

START, SYNTHESIZED = "0-start", "0-synthesize"


def jobs(recipe: Recipe, out: Path, identity: str) -> Iterator[tuple[StageJob, Supervised | Grpo]]:
    """Each starts from the model of the one before, and the last leaves OUT/model. A value model stands apart."""
    start, stages = recipe.model.name, recipe.named_stages
    last = [name for name, stage in stages.items() if not isinstance(stage, Value)][-1:] or recipe.stage_names[-1:]
    for name, stage in stages.items():
        target = (out if name in last else out / name).resolve() / "model"
        if isinstance(stage, Value):
            yield StageJob((stage.model or recipe.model).name, out / name, target, f"{identity} {name}"), stage
        else:
            yield StageJob(start, out / name, target, f"{identity} {name}"), stage
            start = f"hf/{target}"
