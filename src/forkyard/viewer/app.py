"""The viewer's routes. Each reads what it shows when asked, and changes nothing."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Annotated

from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.trustedhost import TrustedHostMiddleware

from forkyard.core.errors import BadInput, ForkyardError
from forkyard.core.records import explain
from forkyard.rollout.store import FILE
from forkyard.viewer import overview
from forkyard.viewer.compare_page import comparison
from forkyard.viewer.folders import Folders, Missing
from forkyard.viewer.improve_page import improve
from forkyard.viewer.interface_page import interface
from forkyard.viewer.overview import Page
from forkyard.viewer.pages import Addresses
from forkyard.viewer.responding import live, respond
from forkyard.viewer.run_routes import add_run_routes
from forkyard.viewer.stress_page import stress
from forkyard.viewer.training_page import training
from forkyard.wire.listening import listening

PORT = 8642


def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        message = "; ".join(f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors())
        return respond("error", {"message": f"The address is wrong. {message}"}, 400)
    if isinstance(error, HTTPException):
        return respond("error", {"message": error.detail}, error.status_code)
    if isinstance(error, ValidationError):
        return respond("error", {"message": f"A stored file is damaged: {explain(error)}"}, 422, stamp="error")
    return respond("error", {"message": str(error)}, 404 if isinstance(error, Missing) else 422, stamp="error")


def application(folders: Folders) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"], www_redirect=False)
    for kind in (ForkyardError, ValidationError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _refuse)

    add_run_routes(app, folders)

    @app.get("/")
    def index(request: Request, folder: str = "") -> Response:
        def build() -> Page:
            return {"folder": folder} | overview.index(folders, folders.inside(folder) if folder else None)

        return live(folders, request, "index", [folder] if folder else folders.roots, build)

    @app.get("/compare")
    def compare(request: Request, run: Annotated[list[str], Query(min_length=2, max_length=8)]) -> Response:
        return live(folders, request, "compare", run, lambda: comparison(folders, run))

    def of_folder(build: Callable[[Folders, Path], Page]) -> None:
        @app.get(f"/{build.__name__}")
        def page(request: Request, folder: str) -> Response:
            return live(
                folders,
                request,
                build.__name__,
                [folder],
                lambda: {"folder": folder} | build(folders, folders.inside(folder)),
            )

    for build in (stress, interface, training, improve):
        of_folder(build)
    return app


async def view(paths: Sequence[Path], port: int | None, begun: Callable[[str], None]) -> None:
    """It never returns. `begun` hears the address of the first page. Without `port`, any will do for `PORT`."""
    roots = [path.parent if path.name == FILE else path for path in paths]
    bad = [root for root in roots if not root.is_dir()]
    if bad:
        raise BadInput(f"{bad[0]}: no such folder; give what --out wrote, or a folder that holds several of those")
    folders = Folders(roots or [Path("runs")])
    async with AsyncExitStack() as stack:
        app = application(folders)
        try:
            bound = await stack.enter_async_context(listening(app, PORT if port is None else port))
        except BadInput:
            if port is not None:
                raise
            bound = await stack.enter_async_context(listening(app))
        first, *others = folders.roots
        kind = None if others or not roots else folders.kind(first)
        begun(f"http://127.0.0.1:{bound}{Addresses().folder(kind, folders.name(first)) if kind else '/'}")
        await asyncio.Event().wait()
