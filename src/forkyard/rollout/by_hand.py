"""Opening a world to play by hand."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from forkyard.core.protocols import Model, World
from forkyard.layers.files import Spec, open_layers, read_layers
from forkyard.models.registry import Models
from forkyard.models.settings import ModelSettings
from forkyard.rollout.layered import LayeredWorld
from forkyard.worlds import registry

AnyModel = str | ModelSettings | Mapping[str, Any] | Model  # PROVIDER/NAME, its settings, or an object of your own
_RETRIES = 2


@asynccontextmanager
async def open_world(
    name: str | Path,
    options: Mapping[str, str] | None = None,
    *,
    user_model: AnyModel | None = None,
    judge_model: AnyModel | None = None,
    layers: Sequence[Spec] | str | Path = (),
) -> AsyncIterator[World]:
    """Load a folder, a bundled world, `KIND:PATH` or a service's address. Leaving the block stops its processes.

    With a `user_model`, a task's simulated user answers each reply. With a `judge_model`, `grade` judges its rubrics.
    """
    layers = read_layers(layers) if isinstance(layers, str | Path) else layers
    async with registry.open_world(name, options) as world:
        if not (user_model or judge_model or layers):
            yield world
            return
        async with Models(_RETRIES) as models, open_layers(layers, registry.folders_of(str(name))) as opened:
            yield LayeredWorld(world, opened, _opened(user_model, models), _opened(judge_model, models))


def _opened(model: AnyModel | None, models: Models) -> Model | None:
    if isinstance(model, str):
        model = ModelSettings(name=model)
    if isinstance(model, Mapping):
        model = ModelSettings.model_validate(model)
    return models.open(model) if isinstance(model, ModelSettings) else model
