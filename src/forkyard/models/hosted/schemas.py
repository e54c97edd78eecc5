"""A tool's JSON Schema in the subset that all providers take. It allows at least what the original allows."""

import json
from typing import Any

from forkyard.core.schemas import Schema, resolve

_ALTERNATIVES = ("anyOf", "oneOf")
_NOT_AT_THE_TOP = ("$ref", "allOf", "enum", "const", "not", *_ALTERNATIVES)
_HOLD_SCHEMAS = ("items", "additionalProperties", "not", "if", "then", "else", "prefixItems", "allOf", *_ALTERNATIVES)
_HOLD_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs")


def portable(schema: Schema) -> dict[str, Any]:
    """A new schema, of one object with its `properties`."""
    modern = _modern(schema)
    top = {key: value for key, value in modern.items() if key not in _NOT_AT_THE_TOP}
    properties, required = _merged(modern, modern, 0)
    top |= {"type": "object", "properties": properties}
    if required:
        top["required"] = required
    if options := modern.get("anyOf") or modern.get("oneOf"):
        groups = [json.dumps(_merged(option, modern, 1)[1]) for option in options]
        top["description"] = f"{top.get('description', '')} Give all of one of these: {', '.join(groups)}.".strip()
    return top


def _modern(schema: Any) -> Any:
    """With `$defs` for `definitions`, and one `items` schema on every array."""
    if isinstance(schema, list):
        return [_modern(one) for one in schema]
    if not isinstance(schema, dict):
        return schema
    new = dict(schema)
    if isinstance(new.get("definitions"), dict):
        new["$defs"] = new.get("$defs", {}) | new.pop("definitions")
    if isinstance(new.get("$ref"), str):
        new["$ref"] = new["$ref"].replace("#/definitions/", "#/$defs/")
    if isinstance(new.get("items"), list):
        new["prefixItems"] = new.pop("items")
    for key in new.keys() & _HOLD_SCHEMAS:
        new[key] = _modern(new[key])
    for key in new.keys() & _HOLD_NAMED_SCHEMAS:
        new[key] = {name: _modern(one) for name, one in new[key].items()}
    if "array" in new.get("type", ()) and not isinstance(new.get("items"), dict):
        if new.get("items") is False:
            new.setdefault("maxItems", len(new.get("prefixItems", ())))
        new["items"] = _any_of(new.get("prefixItems", []))
    return new


def _merged(schema: Any, root: Schema, depth: int) -> tuple[dict[str, Any], list[str]]:
    """The properties of all the schema's parts, and the names that every alternative requires."""
    if not isinstance(schema, dict) or depth > 16:
        return {}, []
    referred = [resolve(schema["$ref"], root)] if "$ref" in schema else []
    parts = [_merged(part, root, depth + 1) for part in (*referred, *schema.get("allOf", ()))]
    options = [_merged(option, root, depth + 1) for key in _ALTERNATIVES for option in schema.get(key, ())]
    found: dict[str, list[Any]] = {}
    for properties, _ in (*parts, *options):
        for name, one in properties.items():
            found.setdefault(name, []).append(one)
    required = [*schema.get("required", ()), *(name for _, names in parts for name in names)]
    if options:
        required += [name for name in options[0][1] if all(name in names for _, names in options)]
    merged = {name: _any_of(schemas) for name, schemas in found.items()}
    return merged | schema.get("properties", {}), list(dict.fromkeys(required))


def _any_of(schemas: list[Any]) -> Any:
    distinct = [one for position, one in enumerate(schemas) if one not in schemas[:position]]
    return {"anyOf": distinct} if len(distinct) > 1 else distinct[0] if distinct else {}
