"""The options of `forkyard serve`."""

from typing import Self

from pydantic import Field, model_validator

from forkyard.core.records import Record
from forkyard.layers.files import Spec
from forkyard.models.settings import ModelSettings
from forkyard.wire.addresses import check_address, is_loopback
from forkyard.wire.schemas import KEY_VARIABLE, Id, keys


class ServiceSettings(Record):
    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65_535)
    runtime: str | None = None
    worlds: dict[Id, str] = {}
    options: dict[str, dict[str, str]] = {}  # by world
    layers: tuple[Spec, ...] = ()  # around every world
    user_model: ModelSettings | None = None  # for OpenEnv's episodes only, as are the next two
    judge_model: ModelSettings | None = None
    max_steps: int | None = Field(default=None, ge=1)
    images: dict[str, str] = {}  # names that callers may use, and what each stands for
    advertise: str | None = None
    max_sandboxes: int = Field(default=1024, ge=0)  # for each key, as is the next
    max_episodes: int = Field(default=1024, ge=0)
    lease: float = Field(default=3600, ge=1, allow_inf_nan=False)

    @model_validator(mode="after")
    def _safe(self) -> Self:
        if not is_loopback(self.host) and not keys():
            raise ValueError(
                f"anyone who reaches {self.host!r} could run commands: set {KEY_VARIABLE}, or use loopback"
            )
        if self.layers and not self.worlds:
            raise ValueError("--layer goes around the worlds that are served; give a --world")
        if (self.user_model or self.judge_model) and not self.worlds:
            raise ValueError("--user-model and --judge-model are for the worlds that are served; give a --world")
        if any("user" in layer for layer in self.layers):
            raise ValueError("the layer `user` cannot be served, as the simulated user runs with the caller")
        if self.advertise:
            check_address(self.advertise)
        return self
