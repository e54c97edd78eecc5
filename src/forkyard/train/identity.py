"""Which recipe a training folder belongs to, so that no other resumes it."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from forkyard.core.errors import BadInput
from forkyard.core.records import Record, digest, require_format
from forkyard.core.version import __version__
from forkyard.experiment.resume import changed_content, changed_settings, refuse_changes
from forkyard.files.reading import read_text
from forkyard.files.writing import write_text
from forkyard.models.settings import ModelSettings
from forkyard.train.recipes.recipe import Recipe

FORMAT = 1
FILE = "training.json"
# These may change between starts. The paths among them count through their content.
_MAY_CHANGE = {"world", "pool", "data", "concurrency", "retries", "recompute", "save_every", "log_with", "max_refills"}
_MAY_CHANGE |= {"base_url", "key_env", "price", "offload", "layers", "reshaped", "file", "conversations"}


def refuse_another(out: Path, recipe: Recipe, content: Mapping[str, str] | None) -> None:
    """`content` is None when it cannot be known yet."""
    path = out / FILE
    if not path.exists():
        if out.exists() and not (out.is_dir() and all(file.name.startswith(".") for file in out.iterdir())):
            raise BadInput(f"{out} is in use, and not by `forkyard train`; choose another --out")
        return
    old_recipe, old_content = read_claim(out)
    old_settings = dict(_settings(old_recipe.model_dump()))
    refuse_changes(out, "recipe", changed_settings(old_settings, dict(_settings(recipe.model_dump()))))
    if content is not None:
        refuse_changes(out, "recipe", list(changed_content(old_content, content)))


def read_claim(out: Path) -> tuple[Recipe, dict[str, str]]:
    """The folder's recipe, and the hashes of what that reads."""
    path = out / FILE
    try:
        stored = json.loads(read_text(path))
        require_format(path, "training", stored["format"], FORMAT)
        return Recipe.model_validate(stored["recipe"]), dict(stored["content"])
    except BadInput:
        raise
    except (ValueError, LookupError, TypeError):
        raise BadInput(f"{path}: damaged, so the folder cannot be resumed; choose another --out") from None


def claim(out: Path, recipe: Recipe, content: Mapping[str, str]) -> str:
    """Mark the folder as this recipe's. The hash goes into its checkpoints, and ignores settings left at default."""
    refuse_another(out, recipe, content)
    fields = {"format": FORMAT, "package": __version__, "recipe": _without_secrets(recipe), "content": content}
    write_text(out / FILE, json.dumps(fields, indent=1) + "\n")
    return digest([dict(_settings(recipe.model_dump(exclude_defaults=True))), content])


def _without_secrets(value: Any) -> Any:
    """As plain data, with no secret in any model's address."""
    if isinstance(value, ModelSettings):
        return value.stored().model_dump()
    if isinstance(value, Record):
        return {name: _without_secrets(item) for name, item in value}
    return [_without_secrets(item) for item in value] if isinstance(value, tuple) else value


def _settings(value: Any, place: str = "") -> Iterator[tuple[str, Any]]:
    """Each setting that must not change, under a dotted name such as stages.1.grpo.steps."""
    if isinstance(value, tuple):
        value = dict(enumerate(value, 1))
    if isinstance(value, dict):
        for key, item in value.items():
            if key not in _MAY_CHANGE:
                yield from _settings(item, f"{place}.{key}".lstrip("."))
    elif place == "model.name" and value.startswith("hf//"):  # it may move too, as its weights are in the content
        yield place, "a local folder"
    elif value is not None:
        yield place, value
