"""Opening the models of a run. A provider's library is imported only when it is used."""

import logging
from collections import defaultdict
from contextlib import AsyncExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from forkyard.core.errors import BadInput
from forkyard.core.protocols import Model
from forkyard.models.endpoint import Endpoint, RateLimiter
from forkyard.models.formats import FORMATS
from forkyard.models.preflight import preflight
from forkyard.models.settings import ModelSettings

if TYPE_CHECKING:
    from forkyard.models.local import Weights
    from forkyard.models.token_model import TokenModel
    from forkyard.models.token_servers import TokenServer

log = logging.getLogger("forkyard")
_EXTRAS = {
    "local": ("torch", "transformers", "jinja2", "psutil"),
    "train": ("torch", "transformers", "jinja2", "peft", "accelerate"),
    "bedrock": ("boto3",),
    "verl": ("verl",),
    "ray": ("ray",),
}


def lacking(extra: str) -> str | None:
    """What to install, if the extra is not there."""
    found = all(map(find_spec, _EXTRAS[extra]))
    return None if found else f"the `{extra}` extra. In Forkyard's folder: pip install '.[{extra}]'"


def _require_extra(extra: str, settings: ModelSettings) -> None:
    missing = lacking(extra)
    if missing:
        raise BadInput(f"{settings.name} needs {missing}")


class Models(AsyncExitStack):
    """Models at one address share a rate limiter, and local models with one name share their weights."""

    def __init__(self, retries: int) -> None:
        super().__init__()
        self.retries = retries
        self.tried: set[tuple[str, bool]] = set()  # by a preflight
        self.limiters: dict[tuple[str, str | None], RateLimiter] = defaultdict(RateLimiter)
        self.weights: dict[str, Weights] = {}
        self.revisions: dict[str, str] = {}  # what the models opened so far are, beyond their settings

    def open(self, settings: ModelSettings) -> Model:
        if settings.by_tokens:
            _require_extra("local", settings)
        if settings.provider == "hf":
            from forkyard.models.local import load_network

            if settings.name not in self.weights:
                self.weights[settings.name] = self.serve(load_network(settings))
            self.revisions[settings.name] = self.weights[settings.name].revision
            return self._noting_format(self.weights[settings.name].model(settings))
        if settings.by_tokens:
            return self._noting_format(self._served_model(settings))
        refuse_unread_by_hosted(settings)
        if settings.provider == "bedrock":
            _require_extra("bedrock", settings)
        from forkyard.models.hosted.model import HostedModel

        return HostedModel(self._endpoint(settings), self)

    async def preflight(self, settings: ModelSettings, model: Model, role: str) -> None:
        """Once for each hosted model and kind of use. Raises PermanentError for what would fail every attempt."""
        key = settings.model_dump_json(exclude={"price"}), role == "agent"
        if settings.by_tokens or key in self.tried:
            return
        self.tried.add(key)
        warning = await preflight(model, role, was_retried=self.retries > 0)
        if warning:
            log.warning("preflight: %s", warning)

    def _noting_format(self, model: "TokenModel") -> Model:
        """A run must not mix call formats. One that names none was played in one of three."""
        name = next(name for name, one in FORMATS.items() if one is model.codec.format)
        if name not in ("hermes", "qwen-xml", "compact"):
            self.revisions[f"{model.settings.name}'s call format"] = name
        return model

    def serve(self, network: Any) -> "Weights":
        from forkyard.models.local import Weights

        weights = Weights(network)
        self.callback(weights.batcher.close)
        return weights

    def _endpoint(self, settings: ModelSettings) -> Endpoint:
        return Endpoint(settings, self.limiters[settings.vendor, settings.address], self.retries)

    def token_server(self, settings: ModelSettings) -> "TokenServer":
        from forkyard.models.token_servers import TokenServer

        if not settings.address:
            raise BadInput(f"{settings.name} needs --base-url, the address of its server")
        server = TokenServer(self._endpoint(settings))
        self.push_async_callback(server.close)
        return server

    def _served_model(self, settings: ModelSettings) -> "TokenModel":
        from transformers import AutoConfig

        from forkyard.models.pretrained import context_of, load, load_codec
        from forkyard.models.token_model import TokenModel

        server = self.token_server(settings)
        context = context_of(load(AutoConfig, settings.name))
        return TokenModel(load_codec(settings), server.sample, settings, context, server.context)


def refuse_unread_by_hosted(settings: ModelSettings) -> None:
    if settings.by_tokens:
        return
    if settings.call_format or settings.vision is not None:
        option = "--call-format" if settings.call_format else "--vision"
        raise BadInput(f"{option} is for a model that runs on token ids, and {settings.name} would not read it")
    if settings.provider == "bedrock" and settings.key_env:
        raise BadInput(f"{settings.name} takes AWS's own credentials or AWS_BEARER_TOKEN_BEDROCK, and no --key-env")


def local_files(name: str) -> Path | None:
    """A model's folder, if it is on this machine."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        return folder
    if not find_spec("huggingface_hub"):
        return None
    from huggingface_hub import try_to_load_from_cache

    try:
        found = try_to_load_from_cache(name, "tokenizer_config.json")
    except ValueError:  # not a repository's name
        return None
    return Path(found).parent if isinstance(found, str) else None
