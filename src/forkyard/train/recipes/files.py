"""Reading a recipe's file, and finding the paths that it names."""

import re
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from forkyard.core.errors import BadInput
from forkyard.core.records import explain, require_format
from forkyard.files.typed_yaml import read_yaml, resolve
from forkyard.train.recipes.recipe import FORMAT, Recipe
from forkyard.worlds import added

_PATHS = {"pool", "data", "layers", "reshaped", "file", "conversations"}
_AGENT_FILE = re.compile(r"[^,=]+\.ya?ml(?=$|[,=:])")


def read_recipe(path: str | Path, seed: int | None = None, world: str | None = None) -> Recipe:
    """A path in it is looked for beside the recipe, and then from the current directory."""
    path = Path(path)
    schema = Recipe.model_json_schema()
    value = read_yaml(path)
    value = resolve(value, schema, schema)
    if not isinstance(value, dict):
        raise BadInput(f"{path}: expected a recipe, with at least world, model and stages")
    version = value.get("format")
    if isinstance(version, int):
        require_format(path, "recipe", version, FORMAT)
    if seed is not None:
        value["seed"] = seed
    try:
        recipe = Recipe.model_validate(value)
    except ValidationError as error:
        known = [key for part in (schema, *schema["$defs"].values()) for key in part.get("properties", ())]
        raise BadInput(f"{path}: {explain(error, known)}") from None
    fields = _located(recipe.model_dump(exclude_unset=True), "", path.parent, {"solutions", *recipe.stage_names})
    if world:
        fields |= {"world": world, "options": {}}
    return Recipe.model_validate(fields)


def _located(value: Any, key: str, folder: Path, words: set[str]) -> Any:
    """`words` look like paths and are none."""
    if isinstance(value, dict) and key == "options":
        return {name: _beside(folder, item) if name == added.OPTION else item for name, item in value.items()}
    if isinstance(value, dict) and key not in ("extra_body", "vision"):
        return {name: _located(item, name, folder, words) for name, item in value.items()}
    if isinstance(value, tuple):
        return [_located(item, key, folder, words) for item in value]
    if not isinstance(value, str) or not value or value in words:
        return value
    if key == "agent":
        return _AGENT_FILE.sub(lambda file: _beside(folder, file[0]), value)
    if key == "name" and not value.startswith(("openai/", "anthropic/")):
        return _beside(folder, value, value.find("/") + 1)
    if key == "world":
        start = value.find(":") + 1
        return _beside(folder, value, start, "" if start else "tasks.*")
    return _beside(folder, value) if key in _PATHS else value


def _beside(folder: Path, name: str, start: int = 0, holding: str = "") -> str:
    """`name`, with the path that begins at `start` made absolute if it exists and has files that match `holding`."""
    prefix, path = name[:start], name[start:]
    if not path:
        return name
    for found in (folder / Path(path).expanduser(), Path(path)):
        if found.exists() and (not holding or any(found.glob(holding))):
            return f"{prefix}{found.resolve()}"
    return name
