"""Opening the models of a run. A provider's library is imported only when it is used."""

from collections import defaultdict
from contextlib import AsyncExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from forkyard.core.errors import BadInput
from forkyard.core.protocols import Model
from forkyard.models.endpoint import Endpoint, Gate
from forkyard.models.settings import ModelSettings

if TYPE_CHECKING:
    from forkyard.models.anthropic import AnthropicModel
    from forkyard.models.local import Weights
    from forkyard.models.openai import OpenAIModel
    from forkyard.models.token_servers import TokenServer

_EXTRAS = {
    "local": ("torch", "transformers", "jinja2"),
    "train": ("torch", "transformers", "jinja2", "peft", "accelerate"),
    "verl": ("verl",),
    "ray": ("ray",),
}


def lacking(extra: str) -> str | None:
    """What to install, if the extra is not there."""
    found = all(map(find_spec, _EXTRAS[extra]))
    return None if found else f"the `{extra}` extra. In Forkyard's folder: pip install '.[{extra}]'"


class Models(AsyncExitStack):
    """Models at one address share a gate, and local models with one name share their weights."""

    def __init__(self, retries: int) -> None:
        super().__init__()
        self.retries = retries
        self.tried = False  # by a preflight call
        self.gates: dict[tuple[str, str | None], Gate] = defaultdict(Gate)
        self.weights: dict[str, Weights] = {}

    def open(self, settings: ModelSettings) -> Model:
        if settings.by_tokens and (extra := lacking("local")):
            raise BadInput(f"{settings.name} needs {extra}")
        if settings.provider == "hf":
            from forkyard.models.local import load_network

            if settings.name not in self.weights:
                self.weights[settings.name] = self.serve(load_network(settings))
            return self.weights[settings.name].model(settings)
        if settings.by_tokens:
            return self._served_model(settings)
        model: OpenAIModel | AnthropicModel
        if settings.provider == "openai":
            from forkyard.models import openai

            model = openai.OpenAIModel(self._endpoint(settings))
        else:
            from forkyard.models import anthropic

            model = anthropic.AnthropicModel(self._endpoint(settings))
        self.push_async_callback(model.close)
        return model

    def serve(self, network: Any) -> "Weights":
        from forkyard.models.local import Weights

        weights = Weights(network)
        self.callback(weights.batcher.close)
        return weights

    def _endpoint(self, settings: ModelSettings) -> Endpoint:
        return Endpoint(settings, self.gates[settings.provider, settings.address], self.retries)

    def token_server(self, settings: ModelSettings) -> "TokenServer":
        from forkyard.models.token_servers import TokenServer

        if not settings.address:
            raise BadInput(f"{settings.name} needs --base-url, the address of its server")
        self.push_async_callback((server := TokenServer(self._endpoint(settings))).close)
        return server

    def _served_model(self, settings: ModelSettings) -> Model:
        from transformers import AutoConfig

        from forkyard.models.pretrained import context_of, load, load_codec
        from forkyard.models.token_model import TokenModel

        server, context = self.token_server(settings), context_of(load(AutoConfig, settings.name))
        return TokenModel(load_codec(settings), server.sample, settings, context, server.context)


def local_files(name: str) -> Path | None:
    """A model's folder, if it is on this machine."""
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    if not find_spec("huggingface_hub"):
        return None
    from huggingface_hub import try_to_load_from_cache

    try:
        found = try_to_load_from_cache(name, "tokenizer_config.json")
    except ValueError:  # not a repository's name
        return None
    return Path(found).parent if isinstance(found, str) else None
