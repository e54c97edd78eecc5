"""A tool's JSON Schema in the subset that all providers take. It allows at least what the original allows."""

import json
import re
from typing import Any

from forkyard.core.records import digest
from forkyard.core.schemas import Schema, resolve

_ALTERNATIVES = ("anyOf", "oneOf")
_NOT_AT_THE_TOP = ("$ref", "allOf", "enum", "const", "not", *_ALTERNATIVES)
_HOLD_SCHEMAS = ("items", "additionalProperties", "not", "if", "then", "else", "prefixItems", "allOf", *_ALTERNATIVES)
_HOLD_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs")
_MUST_BE: dict[str, Any] = {  # a keyword with another value, such as null, is left out
    **dict.fromkeys((*_HOLD_NAMED_SCHEMAS, "definitions"), dict),
    **dict.fromkeys(("required", "prefixItems", "allOf", *_ALTERNATIVES), list),
    "type": str | list,
    "$ref": str,
}


def portable(schema: Schema) -> dict[str, Any]:
    """A new schema, of one object with its `properties`."""
    moved: dict[str, Any] = {}
    modern = _modern(schema, schema, moved)
    if moved:
        modern["$defs"] = modern.get("$defs", {}) | moved
    top = {key: value for key, value in modern.items() if key not in _NOT_AT_THE_TOP}
    properties, required = _merged(modern, modern, 0)
    top |= {"type": "object", "properties": properties}
    if required:
        top["required"] = required
    options = modern.get("anyOf") or modern.get("oneOf")
    if options:
        groups = [json.dumps(_merged(option, modern, 1)[1]) for option in options]
        top["description"] = f"{top.get('description', '')} Give all of one of these: {', '.join(groups)}.".strip()
    return top


def _modern(schema: Any, root: Schema, moved: dict[str, Any]) -> Any:
    """With references only into `$defs`, and one `items` schema on every array. `moved` gains their targets."""
    if isinstance(schema, list):
        return [_modern(one, root, moved) for one in schema]
    if not isinstance(schema, dict):
        return schema
    new = {key: value for key, value in schema.items() if isinstance(value, _MUST_BE.get(key, object))}
    if "definitions" in new:
        new["$defs"] = new.get("$defs", {}) | new.pop("definitions")
    reference = new.get("$ref", "")
    if re.fullmatch(r"#/(\$defs|definitions)/[^/]+", reference):
        new["$ref"] = reference.replace("#/definitions/", "#/$defs/")
    elif reference.startswith("#/"):
        name = f"ref_{digest(reference)[:8]}"
        new["$ref"] = f"#/$defs/{name}"
        if name not in moved:
            moved[name] = {}  # it may refer to itself
            moved[name] = _modern(resolve(reference, root) or {}, root, moved)
    if isinstance(new.get("items"), list):
        new["prefixItems"] = new.pop("items")
    for key in new.keys() & _HOLD_SCHEMAS:
        new[key] = _modern(new[key], root, moved)
    for key in new.keys() & _HOLD_NAMED_SCHEMAS:
        new[key] = {name: _modern(one, root, moved) for name, one in new[key].items()}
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
