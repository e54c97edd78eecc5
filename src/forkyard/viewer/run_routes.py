"""The pages of one run: its grid, its report and its episodes."""

from typing import Annotated

from fastapi import FastAPI, Query, Request, Response

from forkyard.reporting import reports
from forkyard.scores.reliability import report
from forkyard.scores.totals import Retry
from forkyard.train import journal
from forkyard.viewer.folders import Folders, Missing
from forkyard.viewer.grid import Filters, grid
from forkyard.viewer.overview import Page
from forkyard.viewer.responding import live
from forkyard.viewer.story import parting, story

Attempt = Annotated[int, Query(ge=0, lt=2**63)]


class _RunFilters(Filters):
    run: str


def add_run_routes(app: FastAPI, folders: Folders) -> None:
    @app.get("/run")
    def run(request: Request, filters: Annotated[_RunFilters, Query()]) -> Response:
        def build() -> Page:
            with folders.read(filters.run) as store:
                drawn = store.folder.name == "rollouts" and store.folder.with_name(journal.FILE).exists()
                return {"run": filters.run, "filters": filters, "grid": grid(store, filters), "drawn": drawn}

        return live(folders, request, "run", [filters.run], build)

    @app.get("/report")
    def report_page(request: Request, run: str) -> Response:
        def build() -> Page:
            return {"run": run, "blocks": reports.report(report(folders.name(folders.run(run))))}

        return live(folders, request, "report", [run], build)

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

        return live(folders, request, "episode", [run], build)
