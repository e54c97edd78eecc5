"""task.toml. As in Harbor, a key that is not known is passed over."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, ValidationError, model_validator

from forkyard.core.errors import BadInput
from forkyard.core.records import Record, explain
from forkyard.files.reading import read_text
from forkyard.sandbox.spec import Limits, Variables

Seconds = Annotated[float, Field(gt=0, le=7 * 86_400)]
_REFERENCE = re.compile(r"\$\{(\w+)(?::-(.*))?\}", re.DOTALL)
_MEGABYTES = {"K": 1 / 1024, "M": 1, "G": 1024}
_UNSUPPORTED = {
    "steps": "tasks of several steps",
    "environment.gpus": "GPUs",
    "environment.tpu": "TPUs",
    "environment.mcp_servers": "MCP servers",
    "environment.healthcheck": "health checks",
    "verifier.environment": "separate environments for the tests",
    "verifier.collect": "commands that collect artifacts",
}


class Section(Record):
    model_config = ConfigDict(extra="ignore")


class Phase(Section):
    env: Variables = {}
    user: str | int = "root"  # if it is not given, the image's takes its place
    network_mode: Literal["public", "no-network", "allowlist"] | None = None

    def user_or(self, default: str) -> str | int:
        return self.user if "user" in self.model_fields_set else default


class AgentSection(Phase):
    timeout_sec: Seconds | None = None


class Verifier(Phase):
    timeout_sec: Seconds = 600
    environment_mode: Literal["shared", "separate"] = "shared"


class EnvironmentSection(Phase):
    docker_image: str | None = None
    build_timeout_sec: Seconds = 600
    os: str = "linux"
    cpus: float | None = Field(default=None, ge=0.01, le=4096)
    memory_mb: int | None = Field(default=None, ge=8, le=1 << 24)
    storage_mb: int | None = Field(default=None, ge=1, le=1 << 26)
    workdir: str | None = Field(default=None, pattern=r"^/[^\x00]*$")
    allow_internet: bool = True

    @model_validator(mode="before")
    @classmethod
    def _older_sizes(cls, fields: Any) -> Any:
        for key in ("memory", "storage"):
            if isinstance(fields, dict) and key in fields:
                size = re.fullmatch(r"(\d+(?:\.\d+)?) *([KMG])I?B?", str(fields[key]).strip().upper())
                if not size:
                    raise ValueError(f'{key} should be like "2G" or "512M"')
                fields = {f"{key}_mb": int(float(size[1]) * _MEGABYTES[size[2]]), **fields}
        return fields

    @property
    def limits(self) -> Limits:
        given = {"cpus": self.cpus, "memory_mb": self.memory_mb, "disk_mb": self.storage_mb}
        return Limits.model_validate({name: value for name, value in given.items() if value})


class Metadata(Section):
    split: str = Field(default="train", min_length=1)
    tags: Any = ()  # the section is free-form, so these may be anything
    category: Any = None
    difficulty: Any = None

    @property
    def labels(self) -> tuple[str, ...]:
        tags = self.tags if isinstance(self.tags, list) else [self.tags]
        return tuple(dict.fromkeys(t for t in (*tags, self.category, self.difficulty) if t and isinstance(t, str)))


class Config(Section):
    metadata: Metadata = Metadata()
    agent: AgentSection = AgentSection()
    verifier: Verifier = Verifier()
    environment: EnvironmentSection = EnvironmentSection()
    solution: Phase = Phase()

    def allows_network(self, phase: Phase) -> bool:
        """An allowlist cannot be enforced, so it allows nothing."""
        mode = phase.network_mode or self.environment.network_mode
        return mode == "public" if mode else self.environment.allow_internet


def read_config(path: Path, whole: bool = True) -> Config:
    """With `whole`, a task that needs what is not supported is refused."""
    try:
        fields = tomllib.loads(read_text(path))
        config = Config.model_validate(fields)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BadInput(f"{path}: not valid TOML: {error}") from None
    except ValidationError as error:
        raise BadInput(f"{path}: {explain(error)}") from None
    refused: dict[str, str] = {}
    for place, what in _UNSUPPORTED.items():
        section, _, key = place.rpartition(".")
        table = fields.get(section, {}) if section else fields
        if table.get(key):
            refused[place] = what
    if config.environment.os.lower() != "linux":
        refused["environment.os"] = f"{config.environment.os} tasks"
    if config.verifier.environment_mode == "separate":
        refused["verifier.environment_mode"] = _UNSUPPORTED["verifier.environment"]
    if refused and whole:
        raise BadInput(f"{path}: " + "; ".join(f"{place}: {what} are not supported" for place, what in refused.items()))
    return config


def resolve(env: Mapping[str, str], passed_on: Mapping[str, str], path: Path | None = None) -> dict[str, str]:
    """Fill in `${NAME}` and `${NAME:-default}`. One with no value is an error in `path`, or without it left out."""
    values = {}
    for key, value in env.items():
        reference = _REFERENCE.fullmatch(value)
        if not reference:
            values[key] = value
            continue
        name, default = reference.groups()
        found = passed_on.get(name, default)
        if found is not None:
            values[key] = found
        elif path:
            raise BadInput(
                f"{path}: {key} asks for this machine's variable {name}, which the agent could then read. "
                f"To hand it over, set it and give --option env={name}"
            )
    return values
