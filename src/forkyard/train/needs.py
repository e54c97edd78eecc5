"""What a recipe needs that this machine lacks. Nothing here downloads, or imports an extra."""

import os
import shutil
from importlib.util import find_spec
from pathlib import Path

from forkyard.agents.registry import load_agent, missing_programs
from forkyard.core.errors import BadInput
from forkyard.models.registry import lacking, local_files
from forkyard.train.recipes.methods import sources
from forkyard.train.recipes.recipe import Recipe
from forkyard.wire.addresses import is_address
from forkyard.worlds.kinds import kind_traits
from forkyard.worlds.registry import locate


def missing_software(recipe: Recipe) -> list[str]:
    packages: list[str] = [*recipe.log_with, *[recipe.cluster.engine] * (recipe.backend == "verl")]
    if recipe.backend == "verl" and not any("attn_implementation" in one for one in recipe.cluster.overrides):
        packages.append("flash_attn")  # verl's default, which it does not install
    extra = lacking("verl" if recipe.backend == "verl" else "train")
    agents = {recipe.agent, *(stage.distil.agent for stage in recipe.stages if stage.distil and stage.distil.agent)}
    programs = [
        p for a in sorted(agents) if not a.startswith("python:") for p in missing_programs(load_agent(a, [])[0])
    ]
    return [
        *filter(None, [extra]),
        *programs,
        *(f"the package {p}: pip install {p}" for p in packages if not find_spec(p)),
    ]


def missing_data(recipe: Recipe) -> list[str]:
    worlds = [recipe.world, *filter(None, [recipe.evaluate.world if recipe.evaluate else None])]
    missing = [f"the world {name}" for name in dict.fromkeys(worlds) if not _has_world(name)]
    missing += [f"the pool {recipe.pool}"] if recipe.pool and not Path(recipe.pool).exists() else []
    files = [name for stage in recipe.stages for name in sources(stage.settings) if name not in recipe.stage_names]
    files += [recipe.synthesize.conversations] if recipe.synthesize and recipe.synthesize.conversations else []
    return missing + [f"the data {name}" for name in files if not Path(name).exists()]


def missing_resources(recipe: Recipe) -> list[str]:
    missing = []
    for model in recipe.models:
        if model.by_tokens and not local_files(model.model):
            missing.append(f"the files of {model.name}, which are neither a folder nor in the Hugging Face cache")
        if model.key_env and not os.environ.get(model.key_env):
            missing.append(f"the variable {model.key_env}")
    if recipe.backend == "verl" and not (shutil.which("nvidia-smi") or shutil.which("rocm-smi")):
        missing.append(f"GPUs: this machine shows none, and the cluster needs {recipe.gpus}")
    return list(dict.fromkeys(missing))


def _has_world(name: str) -> bool:
    """A name that could be nothing but a misspelling is an error."""
    try:
        kind, _, path = locate(name).partition(":")
    except BadInput:
        if "/" in name and ":" not in name:
            return False
        raise
    if not path or is_address(name) or not kind_traits(name).takes_path:
        return True
    return Path(kind).exists() or Path(path).exists()
