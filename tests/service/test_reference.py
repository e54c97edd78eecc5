"""docs/http.md lists the routes that there are, and no others."""

import re

from fastapi.routing import iter_route_contexts
from support import ROOT

from forkyard.service.app import _build
from forkyard.service.settings import ServiceSettings
from forkyard.wire.proxy.recorder import _ROUTES

SERVICE, PROXY = (ROOT / "docs" / "http.md").read_text(encoding="utf-8").split("\n## The recording proxy\n")


def listed(text):
    first_cells = " ".join(re.findall(r"^\|([^|]*)\|", text, re.MULTILINE))
    return sorted(re.findall(r"`(\w+) (/[^`]*)`", first_cells))


def test_the_services_routes():
    routes = iter_route_contexts(_build(ServiceSettings()).routes)
    real = [(method, route.path) for route in routes for method in route.methods or ["WebSocket"] if method != "HEAD"]
    assert listed(SERVICE) == sorted(real)


def test_the_proxys_routes():
    assert listed(PROXY) == sorted([("GET", "/v1/models"), *(("POST", f"/v1{path}") for path in _ROUTES)])
