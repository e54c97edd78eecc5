"""The manual describes the routes that there are, and no others."""

import re
import runpy

from fastapi.routing import iter_route_contexts
from support import ROOT

from forkyard.service.app import _build
from forkyard.service.settings import ServiceSettings
from forkyard.wire.proxy.recorder import _ROUTES


def listed(text):
    return sorted(re.findall(r"`(GET|POST|DELETE|WebSocket) (/[^`]*)`", text))


def test_the_services_routes():
    page = runpy.run_path(str(ROOT / "scripts/manual/http_reference.py"))["page"]()
    routes = iter_route_contexts(_build(ServiceSettings()).routes)
    real = [(method, route.path) for route in routes for method in route.methods or ["WebSocket"] if method != "HEAD"]
    described = " ".join(re.findall(r"^### (.*)\n\n[A-Z]", page, re.MULTILINE))
    assert listed(f"{described} `GET /openapi.json`") == sorted(real)
    assert "| `image` | string | required |" in page


def test_the_proxys_routes():
    proxy = (ROOT / "docs" / "http.md").read_text(encoding="utf-8").split("\n## The recording proxy\n")[1]
    assert listed(proxy) == sorted([("GET", "/v1/models"), *(("POST", f"/v1{path}") for path in _ROUTES)])
