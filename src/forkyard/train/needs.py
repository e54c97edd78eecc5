"""What a recipe needs that this machine lacks. Nothing here downloads, or imports an extra."""

import os
import shutil
from importlib.util import find_spec
from pathlib import Path

from forkyard.agents.registry import load_agent, missing_programs
from forkyard.core.errors import BadInput
from forkyard.models.registry import lacking, local_files
from forkyard.train.recipes.recipe import Recipe
from forkyard.wire.addresses import is_address
from forkyard.worlds.kinds import kind_traits
from forkyard.worlds.registry import locate


def missing_software(recipe: Recipe) -> list[str]:
    missing = []
    extra = lacking("verl" if recipe.backend == "verl" else "train")
    if extra:
        missing.append(extra)
    for name in sorted({stage.settings.own_agent or recipe.agent for stage in recipe.stages} | {recipe.agent}):
        if not name.startswith("python:"):
            agent, _ = load_agent(name, [])
            missing += missing_programs(agent)
    packages: list[str] = list(recipe.log_with)
    if recipe.backend == "verl":
        packages.append(recipe.cluster.engine)
        if not any("attn_implementation" in override for override in recipe.cluster.overrides):
            packages.append("flash_attn")  # verl's default, which it does not install
    return missing + [f"the package {name}: pip install {name}" for name in packages if not find_spec(name)]


def missing_data(recipe: Recipe) -> list[str]:
    worlds = [recipe.world]
    if recipe.evaluate and recipe.evaluate.world and recipe.evaluate.world != recipe.world:
        worlds.append(recipe.evaluate.world)
    missing = [f"the world {name}" for name in worlds if not _has_world(name)]
    if recipe.pool and not Path(recipe.pool).exists():
        missing.append(f"the pool {recipe.pool}")
    files = [name for stage in recipe.stages for name in stage.settings.sources if name not in recipe.stage_names]
    if recipe.synthesize and recipe.synthesize.conversations:
        files.append(recipe.synthesize.conversations)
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
