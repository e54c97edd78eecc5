"""The viewer's routes. Each reads what it shows when asked, and changes nothing."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Annotated

from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.trustedhost import TrustedHostMiddleware

from forkyard.core.errors import BadInput, ForkyardError
from forkyard.core.records import explain
from forkyard.reporting import reports
from forkyard.rollout.store import FILE
from forkyard.scores.reliability import report
from forkyard.scores.totals import Retry
from forkyard.train import journal
from forkyard.viewer import overview
from forkyard.viewer.folders import Folders, Missing
from forkyard.viewer.grid import Filters, grid
from forkyard.viewer.overview import Page
from forkyard.viewer.pages import POLICY, Addresses, templates
from forkyard.viewer.story import parting, story
from forkyard.wire.listening import listening

PORT = 8642
_HEADERS = {
    "content-security-policy": f"{POLICY}; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
}
Attempt = Annotated[int, Query(ge=0, lt=2**63)]


class _RunFilters(Filters):
    run: str


def _respond(template: str, page: Page, status: int = 200, stamp: str = "") -> Response:
    text = templates().get_template(f"{template}.html").render(page, to=Addresses(), stamp=stamp)
    return HTMLResponse(text, status, _HEADERS)


def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        message = "; ".join(f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors())
        return _respond("error", {"message": f"The address is wrong. {message}"}, 400)
    if isinstance(error, HTTPException):
        return _respond("error", {"message": error.detail}, error.status_code)
    if isinstance(error, ValidationError):
        return _respond("error", {"message": f"A stored file is damaged: {explain(error)}"}, 422, stamp="error")
    return _respond("error", {"message": str(error)}, 404 if isinstance(error, Missing) else 422, stamp="error")


def application(folders: Folders) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"], www_redirect=False)
    for kind in (ForkyardError, ValidationError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _refuse)

    def live(request: Request, template: str, watched: Sequence[str | Path], build: Callable[[], Page]) -> Response:
        """A page asks again with its stamp, and is built again only if a file has changed."""
        stamp = folders.stamp([folders.inside(name) for name in watched])
        if request.headers.get("x-stamp") == stamp:
            return Response(status_code=204, headers=_HEADERS)
        return _respond(template, build(), stamp=stamp)

    @app.get("/")
    def index(request: Request, folder: str = "") -> Response:
        def build() -> Page:
            return {"folder": folder} | overview.index(folders, folders.inside(folder) if folder else None)

        return live(request, "index", [folder] if folder else folders.roots, build)

    @app.get("/run")
    def run(request: Request, filters: Annotated[_RunFilters, Query()]) -> Response:
        def build() -> Page:
            with folders.read(filters.run) as store:
                drawn = store.folder.name == "rollouts" and store.folder.with_name(journal.FILE).exists()
                return {"run": filters.run, "filters": filters, "grid": grid(store, filters), "drawn": drawn}

        return live(request, "run", [filters.run], build)

    @app.get("/report")
    def report_page(request: Request, run: str) -> Response:
        def build() -> Page:
            return {"run": run, "blocks": reports.report(report(folders.name(folders.run(run))))}

        return live(request, "report", [run], build)

    @app.get("/episode")
    def episode(request: Request, run: str, task: str, attempt: Attempt, beside: Attempt | None = None) -> Response:
        def build() -> Page:
            with folders.read(run) as store:
                briefs = store.briefs(task)
                wanted = [attempt] if beside in (None, attempt) else [attempt, beside or 0]
                lacking = set(wanted) - {brief.attempt for brief in briefs}
                if lacking:
                    raise Missing(f"{run}: there is no attempt {min(lacking)} at the task {task}")
                stories = [story(store, store.get(task, number)) for number in wanted]
                page = {"run": run, "task": task, "briefs": briefs, "stories": stories, "plan": store.manifest.plan}
                retries = [Retry.of(earlier) for earlier in store.retried(task) if earlier.attempt in wanted]
            return page | {"retries": retries, "parting": parting(*stories) if len(stories) > 1 else None}

        return live(request, "episode", [run], build)

    @app.get("/compare")
    def compare(request: Request, run: Annotated[list[str], Query(min_length=2, max_length=8)]) -> Response:
        return live(request, "compare", run, lambda: overview.comparison(folders, run))

    def of_folder(build: Callable[[Folders, Path], Page]) -> None:
        @app.get(f"/{build.__name__}")
        def page(request: Request, folder: str) -> Response:
            return live(
                request, build.__name__, [folder], lambda: {"folder": folder} | build(folders, folders.inside(folder))
            )

    for build in (overview.stress, overview.interface, overview.training):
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
