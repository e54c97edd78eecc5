"""A harness's definition: a YAML file that says how to set its program up and start it."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import tomli_w
from pydantic import Field, ValidationError, field_validator

from forkyard.core.errors import BadInput
from forkyard.core.records import Record, explain, suggest
from forkyard.files.typed_yaml import read_yaml, resolve

BUNDLED = Path(__file__).with_name("definitions")
_PLACE = re.compile(r"<<(\w+)(?::([\w-]*))?>>")
PLACES = ("url", "root", "key", "mcp", "home", "workdir", "message", "tools")


class HarnessSetup(Record):
    start: tuple[str, ...] | None = None
    resume: tuple[str, ...] | None = None  # for the user's next message
    options: tuple[str, ...] = ()  # after either
    env: dict[str, str] = {}
    files: dict[str, Any] = {}  # in its home: text, or a mapping that is written as TOML or else as JSON

    @field_validator("files")
    @classmethod
    def _writable(cls, files: dict[str, Any]) -> dict[str, Any]:
        for name, content in files.items():
            if name.startswith(("~", "$", "<<")) or {"", ".", ".."} & set(name.split("/")):
                raise ValueError(f"{name}: give a plain path from the harness's home, such as .codex/config.toml")
            if not isinstance(content, str | dict) and (name.endswith(".toml") or not isinstance(content, list)):
                raise ValueError(f"{name}: expected text or a mapping")
            if name.endswith(".toml") and isinstance(content, dict):
                try:
                    tomli_w.dumps(content)
                except TypeError:
                    raise ValueError(f"{name}: it has a value that TOML lacks, such as null") from None
        return files

    def under(self, other: "HarnessSetup | None") -> "HarnessSetup":
        """Mappings merge, options add up, and all else is replaced."""
        if other is None:
            return self
        fields = _merged(self.model_dump(include=set(HarnessSetup.model_fields)), other.model_dump(exclude_unset=True))
        return HarnessSetup.model_validate(fields | {"options": (*self.options, *other.options)})


class Profile(HarnessSetup):
    mcp: HarnessSetup | None = None  # added when there are tools to offer


class Definition(Profile):
    format: Literal[1] = 1
    program: str = Field(min_length=1)
    install: str = ""
    start: tuple[str, ...]
    timeout: float = Field(default=1800, gt=0, le=86_400)
    small: Profile = Profile()

    def setup(self, small: bool, tools: bool) -> HarnessSetup:
        setup: HarnessSetup = self
        parts = [self.mcp] if tools else []
        if small:
            parts.append(self.small)
        if small and tools:
            parts.append(self.small.mcp)
        for part in parts:
            setup = setup.under(part and HarnessSetup(**part.model_dump(exclude_unset=True, exclude={"mcp"})))
        return setup


def names() -> list[str]:
    return sorted(file.stem for file in BUNDLED.glob("*.yaml"))


def read_definition(name: str) -> Definition:
    path = BUNDLED / f"{name}.yaml" if name in names() else Path(name).expanduser()
    schema = Definition.model_json_schema()
    fields = resolve(read_yaml(path), schema, schema)
    if not isinstance(fields, dict):
        raise BadInput(f"{path}: expected a harness's definition, with at least program and start")
    base = fields.pop("extends", None)
    if base is not None:
        if base not in names():
            raise BadInput(f"{path}: extends takes one of {', '.join(names())}")
        fields = _extended(read_definition(base).model_dump(exclude_unset=True), fields)
    try:
        definition = Definition.model_validate(fields)
    except ValidationError as error:
        raise BadInput(f"{path}: {explain(error, Definition.model_fields)}") from None
    unknown = [place for place, _ in _PLACE.findall(definition.model_dump_json()) if place not in PLACES]
    if unknown:
        raise BadInput(f"{path}: there is no <<{unknown[0]}>>{suggest(unknown[0], PLACES)}")
    return definition


def fill(value: Any, places: Mapping[str, str], tools: Sequence[str]) -> Any:
    """In one pass, so that a message that spells a place stays as it is."""
    if isinstance(value, str):
        return _PLACE.sub(
            lambda at: ",".join((at[2] or "") + t for t in tools) if at[1] == "tools" else places[at[1]], value
        )
    if isinstance(value, dict):
        return {key: fill(item, places, tools) for key, item in value.items()}
    return [fill(item, places, tools) for item in value] if isinstance(value, list | tuple) else value


def file_text(name: str, content: Any) -> str:
    if isinstance(content, str):
        return content
    return tomli_w.dumps(content) if name.endswith(".toml") else json.dumps(content, indent=1)


def _extended(base: Any, over: Any) -> Any:
    """As in `HarnessSetup.under`, options add up, and so do those of each profile."""
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    fields = _merged(base, over) | {key: _extended(base.get(key), over[key]) for key in over.keys() & {"mcp", "small"}}
    if isinstance(over.get("options"), list):
        fields["options"] = [*base.get("options", ()), *over["options"]]
    return fields


def _merged(base: Any, over: Any) -> Any:
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {key: _merged(base.get(key), value) for key, value in over.items()}
    return over
