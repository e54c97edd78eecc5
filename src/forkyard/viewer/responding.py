"""Sending a page, or word that it has not changed."""

from collections.abc import Callable, Sequence
from pathlib import Path

from fastapi import Request, Response
from fastapi.responses import HTMLResponse

from forkyard.viewer.folders import Folders
from forkyard.viewer.overview import Page
from forkyard.viewer.pages import POLICY, Addresses, templates

_HEADERS = {
    "content-security-policy": f"{POLICY}; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
}


def respond(template: str, page: Page, status: int = 200, stamp: str = "") -> Response:
    text = templates().get_template(f"{template}.html").render(page, to=Addresses(), stamp=stamp)
    return HTMLResponse(text, status, _HEADERS)


def live(
    folders: Folders, request: Request, template: str, watched: Sequence[str | Path], build: Callable[[], Page]
) -> Response:
    """A page asks again with its stamp, and is built again only if a file has changed."""
    stamp = folders.stamp([folders.inside(name) for name in watched])
    if request.headers.get("x-stamp") == stamp:
        return Response(status_code=204, headers=_HEADERS)
    return respond(template, build(), stamp=stamp)
