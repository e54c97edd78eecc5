"""The reference of the service's routes, from their docstrings and their OpenAPI schema."""

import inspect
import json
from collections.abc import Iterator
from typing import Any

from fastapi.routing import iter_route_contexts

from forkyard.service.app import _build
from forkyard.service.settings import ServiceSettings

Schema = dict[str, Any]
SECTIONS = {
    "app": "The service",
    "sandbox_routes": "Sandboxes and snapshots",
    "command_routes": "Commands and files",
    "socket_routes": "WebSockets",
    "world_routes": "Worlds and episodes",
    "openenv_routes": "OpenEnv",
}
OPENING = """# HTTP routes

These are the routes of `forkyard serve`. Those for sandboxes, commands, files and terminals are Orchard Env's, unless
they are marked as additions or are about snapshots. `GET /openapi.json` gives every field of the JSON routes, with its
range."""


def page() -> str:
    app = _build(ServiceSettings())
    document = app.openapi()
    routes: dict[Any, list[tuple[str, str]]] = {}
    for route in iter_route_contexts(app.routes):
        for method in sorted(set(route.methods or ["WebSocket"]) - {"HEAD"}):
            routes.setdefault(route.endpoint, []).append((method, route.path))
    parts = [OPENING]
    for module, title in SECTIONS.items():
        parts.append(f"## {title}")
        for endpoint, addresses in routes.items():
            if endpoint.__module__ == f"forkyard.service.{module}":
                parts.extend(_route(endpoint, sorted(addresses), document))
    return "\n\n".join(parts) + "\n"


def _route(endpoint: object, addresses: list[tuple[str, str]], document: Schema) -> Iterator[str]:
    yield "### " + ", ".join(f"`{method} {path}`" for method, path in addresses)
    yield inspect.getdoc(endpoint) or ""
    method, path = addresses[0]
    operation = document["paths"].get(path, {}).get(method.lower(), {})
    rows = [
        _row(f"?{one['name']}=", one["schema"], one["required"])
        for one in operation.get("parameters", ())
        if one["in"] == "query"
    ]
    body = _record(operation.get("requestBody", {}), document)
    rows += [_row(name, field, name in body.get("required", ())) for name, field in body.get("properties", {}).items()]
    if rows:
        yield "\n".join(["| Takes | Type | Default |", "|---|---|---|", *rows])
    if fields := _record(operation.get("responses", {}).get("200", {}), document).get("properties"):
        yield f"The answer has {', '.join(f'`{name}`' for name in fields)}."


def _record(message: Schema, document: Schema) -> Schema:
    """The named schema of a request's or an answer's body, if it has one."""
    schema = message.get("content", {}).get("application/json", {}).get("schema", {})
    reference = schema.get("anyOf", [schema])[0].get("$ref")
    return document["components"]["schemas"][reference.rpartition("/")[2]] if reference else {}


def _row(name: str, field: Schema, required: bool) -> str:
    default = "" if field.get("default") is None else f"`{json.dumps(field['default'])}`"
    return f"| `{name}` | {_type(field)} | {'required' if required else default} |"


def _type(field: Schema) -> str:
    if choices := field.get("anyOf") or field.get("oneOf"):
        return " or ".join(dict.fromkeys(_type(one) for one in choices if one.get("type") != "null"))
    return field.get("type", "object")


if __name__ == "__main__":
    print(page(), end="")
