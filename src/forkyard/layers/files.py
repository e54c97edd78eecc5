"""Layer files, and the layers that they stand for."""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from forkyard.core.errors import BadInput
from forkyard.core.records import explain, require_format, suggest
from forkyard.files.typed_yaml import YamlMapping, read_yaml, resolve
from forkyard.files.writing import write_text
from forkyard.layers.base import Layer

FORMAT = 1
MAX_LAYERS = 100_000
Spec = dict[str, Any]  # one key, the kind's name, with its settings


@cache
def kinds() -> EntryPoints:
    return entry_points(group="forkyard.layers")


def build(spec: object) -> tuple[str, Layer]:
    spec = {spec: None} if isinstance(spec, str) else spec
    if not isinstance(spec, dict) or len(spec) != 1:
        raise BadInput("a layer is one name with its settings indented below it, as in `- faults: {rate: 0.2}`")
    [(name, settings)] = spec.items()
    names = sorted(kinds().names)
    if name not in names:
        raise BadInput(f"no layer is called {name!r}{suggest(name, names)}; there are {', '.join(names)}")
    kind: type[Layer] = kinds()[name].load()
    if settings is not None and not isinstance(settings, dict):
        if not kind.shorthand:
            raise BadInput(f"{name}: expected a mapping of settings")
        settings = {kind.shorthand: settings}
    schema = _schema(kind)
    lists = [key for key, part in schema["properties"].items() if part.get("type") == "array"]
    settings = {key: [v] if key in lists and isinstance(v, str) else v for key, v in (settings or {}).items()}
    try:
        return str(name), kind.model_validate(resolve(settings, schema, schema))
    except ValidationError as error:
        raise BadInput(f"{name}: {explain(error, kind.model_fields)}") from None


@cache
def _schema(kind: type[Layer]) -> dict[str, Any]:
    return kind.model_json_schema()


def checked(spec: object) -> Spec:
    """The same layer as plain data, in the one form that is stored."""
    name, kind = build(spec)
    return {name: kind.model_dump(mode="json", exclude_defaults=True)}


def read_layers(*paths: str | Path) -> tuple[Spec, ...]:
    """Innermost first. A file is a list of layers, or a mapping with `format` and `layers`."""
    return tuple(spec for path in paths for spec in _read(Path(path)))


def _read(path: Path) -> Iterable[Spec]:
    value = read_yaml(path)
    if isinstance(value, dict) and "format" in value:
        version = str(value["format"])
        if not version.isdecimal():
            raise BadInput(f"{path}: the layer file has format version {version}, which is not a number")
        require_format(path, "layer file", int(version), FORMAT)
        value = value.get("layers") if value.keys() == {"format", "layers"} else None
    if not isinstance(value, list) or len(value) > MAX_LAYERS:
        raise BadInput(f"{path}: expected a list of up to {MAX_LAYERS:,} layers, such as `- faults: {{rate: 0.2}}`")
    for number, spec in enumerate(value, 1):
        try:
            yield checked(spec)
        except BadInput as error:
            place = f"line {spec.line}" if isinstance(spec, YamlMapping) else f"layer {number}"
            raise BadInput(f"{path}, {place}: {error}") from None


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        """Text is quoted wherever our reader, which gives unquoted text a type later, could take it otherwise."""
        style = "|" if "\n" in data else None if data[:1].isalpha() else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


def write_layers(path: Path, specs: Iterable[Spec]) -> None:
    write_text(path, layers_text(specs))


def layers_text(specs: Iterable[Spec]) -> str:
    whole = {"format": FORMAT, "layers": list(specs)}
    return yaml.dump(whole, Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=120)


@asynccontextmanager
async def open_layers(specs: Sequence[object], hidden: Sequence[str] = ()) -> AsyncIterator[list[Layer]]:
    async with AsyncExitStack() as stack:
        layers = [build(spec)[1] for spec in specs]
        for layer in layers:
            await layer.open(stack, hidden)
        yield layers
