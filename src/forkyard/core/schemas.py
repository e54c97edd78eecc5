"""Reading values with the help of a JSON Schema, for formats in which everything is text."""

import math
from collections.abc import Mapping
from typing import Any

from pydantic_core import from_json

Schema = Mapping[str, Any]
MAX_DEPTH = 64
_TYPES = {bool: "boolean", int: "integer", float: "number", list: "array", dict: "object", type(None): "null"}


def parse_json(text: str) -> Any:
    """JSON that can be stored and sent again: finite numbers, valid Unicode, bounded nesting. Raises ValueError."""
    value = from_json(text, allow_inf_nan=False)
    check_plain(value)
    return value


def check_plain(value: object, depth: int = 0) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(f"nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError("a number is out of range")
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            check_plain(item, depth + 1)


def resolve(reference: str, root: Schema) -> Any:
    """What a `$ref` points to within `root`, or None. No other document is ever fetched."""
    from referencing import Registry, Resource  # here, since tool workers load this module and follow no reference
    from referencing.exceptions import Unresolvable

    try:
        return Registry().resolver_with_root(Resource.opaque(root)).lookup(reference).contents
    except (Unresolvable, TypeError, ValueError):  # the last two for a path that leads through a plain value
        return None


def branches(schema: Any, root: Schema, seen: frozenset[str] = frozenset()) -> list[Schema]:
    """A schema and the parts that it is made of, with references into `root` followed."""
    if not isinstance(schema, Mapping):
        return []
    parts = [part for key in ("anyOf", "oneOf", "allOf") for part in schema.get(key) or ()]
    if "$ref" in schema and schema["$ref"] not in seen:
        parts.append(resolve(schema["$ref"], root))
        seen |= {schema["$ref"]}
    return [schema, *(branch for part in parts for branch in branches(part, root, seen))]


def member(schema: Any, key: str | int, root: Schema) -> Schema:
    """The schema of an object's property or an array's item."""
    found = []
    for branch in branches(schema, root):
        if isinstance(key, str):
            found.append(branch.get("properties", {}).get(key, branch.get("additionalProperties")))
        else:
            fixed = branch["items"] if isinstance(branch.get("items"), list) else branch.get("prefixItems", [])
            found.append(fixed[key] if key < len(fixed) else branch.get("items"))
    return {"anyOf": found}


def types(schema: Any, root: Schema) -> set[str]:
    """The JSON types that a schema allows; empty when it does not say."""
    allowed: set[str] = set()
    for branch in branches(schema, root):
        named = branch.get("type")
        if named:
            allowed.update([named] if isinstance(named, str) else named)
        else:
            values = [branch["const"]] if "const" in branch else branch.get("enum", ())
            allowed.update(_TYPES.get(type(value), "string") for value in values)
            allowed.update(["object"] if "properties" in branch else ["array"] if "items" in branch else [])
    return allowed


def cast(text: str, allowed: set[str]) -> Any:
    """Text as the first allowed type that fits it. It stays text if text is allowed or nothing fits."""
    if not allowed or "string" in allowed:
        return text
    word = text.strip().lower()
    if "boolean" in allowed and word in ("true", "false"):
        return word == "true"
    if "null" in allowed and word in ("null", "none", ""):
        return None
    try:
        if allowed & {"integer", "number"} and word.lstrip("+-").isdigit():
            return int(word)
        value = parse_json(text)
    except ValueError:
        return text
    return value if {float: "number", list: "array", dict: "object"}.get(type(value)) in allowed else text
