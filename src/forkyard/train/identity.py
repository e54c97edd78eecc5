"""Which recipe a training folder belongs to, so that no other resumes it."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from forkyard.core.errors import BadInput
from forkyard.core.records import Record, digest
from forkyard.core.text import listed
from forkyard.core.version import __version__
from forkyard.files.reading import read_text
from forkyard.files.writing import write_text
from forkyard.models.settings import ModelSettings
from forkyard.train.recipes.recipe import Recipe

FORMAT = 1
FILE = "training.json"
# These may change between starts. The paths among them count through their content.
_FREE = {"world", "pool", "data", "concurrency", "retries", "recompute", "save_every", "log_with", "max_refills"}
_FREE |= {"base_url", "key_env", "price", "offload", "layers", "reshaped", "file", "conversations"}


def refuse_another(out: Path, recipe: Recipe, content: Mapping[str, str] | None) -> None:
    """`content` is None when the world is not at hand."""
    path = out / FILE
    if not path.exists():
        if out.exists() and not (out.is_dir() and all(file.name.startswith(".") for file in out.iterdir())):
            raise BadInput(f"{out} is in use, and not by `forkyard train`; choose another --out")
        return
    try:
        stored = json.loads(read_text(path))
        version = stored["format"]
        if version > FORMAT:
            raise BadInput(f"{path}: format version {version}, and this Forkyard reads up to {FORMAT}; upgrade it")
        old, hashes = dict(_settings(Recipe.model_validate(stored["recipe"]).model_dump())), dict(stored["content"])
    except BadInput:
        raise
    except (ValueError, LookupError, TypeError):
        raise BadInput(f"{path}: damaged, so the folder cannot be resumed; choose another --out") from None
    new = dict(_settings(recipe.model_dump()))
    changes = [
        f"{key}: was {old.get(key, 'not set')}, now {new.get(key, 'not set')}"
        for key in old | new
        if old.get(key) != new.get(key)
    ]
    if content is not None and not changes:
        changes = [f"{key}: changed" for key in {**hashes, **content} if hashes.get(key) != content.get(key)]
    if changes:
        raise BadInput(listed(f"{out} holds checkpoints from another recipe; choose another --out:", changes))


def claim(out: Path, recipe: Recipe, content: Mapping[str, str]) -> str:
    """Mark the folder as this recipe's. The hash goes into its checkpoints, and ignores settings left at default."""
    refuse_another(out, recipe, content)
    fields = {"format": FORMAT, "package": __version__, "recipe": _bare(recipe), "content": content}
    write_text(out / FILE, json.dumps(fields, indent=1) + "\n")
    return digest([dict(_settings(recipe.model_dump(exclude_defaults=True))), content])


def _bare(value: Any) -> Any:
    """As plain data, with no secret in any model's address."""
    if isinstance(value, ModelSettings):
        return value.stored().model_dump()
    if isinstance(value, Record):
        return {name: _bare(item) for name, item in value}
    return [_bare(item) for item in value] if isinstance(value, tuple) else value


def _settings(value: Any, place: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value, 1):
            if key not in _FREE:
                yield from _settings(item, f"{place}.{key}".lstrip("."))
    elif place == "model.name" and value.startswith("hf//"):  # it may move too, as its weights are in the content
        yield place, "a local folder"
    elif value is not None:
        yield place, value
