"""What every kind of world does before it opens: reading `--option`, and asking for its extra."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import TypeVar

from pydantic import ValidationError

from forkyard.core.errors import BadInput
from forkyard.core.records import Record, explain

_Options = TypeVar("_Options", bound=Record)


def read_options(kind: str, model: type[_Options], given: Mapping[str, str]) -> _Options:
    try:
        return model.model_validate(given)
    except ValidationError as error:
        known = model.model_fields
        raise BadInput(f"--option: {explain(error, known)}. The {kind} world takes {', '.join(known)}") from None


def need(extra: str, package: str) -> None:
    if not find_spec(package):
        raise BadInput(f"{extra}: needs the `{extra}` extra. In Forkyard's folder: pip install '.[{extra}]'")
