"""A tool's parameters, for prompts that do not show JSON Schema as it is."""

from typing import Any

from forkyard.core import schemas
from forkyard.models.formats.base import to_json

_DEEPEST = 6
_MOST_REFERENCES = 500  # definitions that refer to one another multiply at every level


def unfolded(root: schemas.Schema) -> dict[str, Any]:
    """The schema with its references written out, and `nullable` for an alternative that is null."""
    followed = 0

    def unfold(schema: Any, depth: int) -> dict[str, Any]:
        nonlocal followed
        if not isinstance(schema, dict):
            return {}
        options = _alternatives(schema, root)
        if '"$ref"' in to_json(schema):
            followed += 1
        kept = [dict(option) for option in options if option.get("type") != "null"] or [{}]
        for option in kept:
            if depth >= _DEEPEST or (depth and followed > _MOST_REFERENCES):
                option.pop("properties", None)
                option.pop("items", None)
            if "properties" in option:
                option["properties"] = {key: unfold(one, depth + 1) for key, one in option["properties"].items()}
            if "items" in option:
                option["items"] = unfold(option["items"], depth + 1)
        plain: dict[str, Any] = kept[0] if len(kept) == 1 else {"oneOf": kept}
        plain |= {key: schema[key] for key in ("description", "default") if key in schema}
        if len(kept) < len(options):
            plain["nullable"] = True
        if "default" in plain and {"enum", "oneOf"} & plain.keys() and not isinstance(plain["default"], str):
            plain["default"] = to_json(plain["default"])  # gpt-oss's template adds it to text
        return {key: value for key, value in plain.items() if key not in ("$defs", "definitions")}

    return unfold(root, 0)


def _alternatives(schema: Any, root: schemas.Schema, seen: frozenset[str] = frozenset()) -> list[dict[str, Any]]:
    """The schemas of which a value must fit one. None of them has a reference or a combination at its top."""
    if not isinstance(schema, dict):
        return [{}]
    own = {key: value for key, value in schema.items() if key not in ("$ref", "allOf", "anyOf", "oneOf")}
    parts = list(schema.get("allOf") or ())
    if "$ref" in schema and schema["$ref"] not in seen:
        parts.append(schemas.resolve(schema["$ref"], root))
        seen |= {schema["$ref"]}
    choices = schema.get("anyOf") or schema.get("oneOf") or []
    options = [option for choice in choices for option in _alternatives(choice, root, seen)]
    for part in parts:
        found = _alternatives(part, root, seen)
        if len(found) == 1:
            own = _both(found[0], own)
        else:
            options += found
    if "properties" in own:  # choices among an object's fields: all are shown, and none of them as required
        for option in options:
            own = _both({"properties": option.get("properties", {})}, own)
        return [own]
    if not options and isinstance(own.get("type"), list):
        options = [{"type": name} for name in own["type"]]
    return [own | option for option in options] or [own]


def _both(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    both = first | second
    if "properties" in first and "properties" in second:
        both["properties"] = first["properties"] | second["properties"]
    if "required" in first and "required" in second:
        both["required"] = [*first["required"], *second["required"]]
    return both


def signature(parameters: schemas.Schema) -> str:
    """The parameters' names. If any is a list, an object or a choice, all of them have their types too."""
    schema = unfolded(parameters)
    return _fields(schema, typed=not all(map(_is_simple, schema.get("properties", {}).values())))


def _is_simple(schema: dict[str, Any]) -> bool:
    if "enum" in schema or "const" in schema or "properties" in schema or schema.get("type") in ("array", "object"):
        return False
    return all(map(_is_simple, schema.get("oneOf", ())))


def _fields(schema: dict[str, Any], typed: bool = True) -> str:
    fields = []
    for name, field in schema.get("properties", {}).items():
        shown = name if name in schema.get("required", ()) else f"{name}?"
        fields.append(f"{shown}: {_type(field)}" if typed else shown)
    return ", ".join(fields)


def _type(schema: dict[str, Any]) -> str:
    if "oneOf" in schema:
        return " | ".join(map(_type, schema["oneOf"]))
    if "enum" in schema or "const" in schema:
        return " | ".join(map(to_json, schema.get("enum") or [schema.get("const")]))
    if schema.get("properties"):
        return f"{{{_fields(schema)}}}"
    if schema.get("items"):
        return f"[{_type(schema['items'])}]"
    return str(schema.get("type", "any"))
