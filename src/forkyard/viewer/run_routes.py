"""The pages of one run: its grid, its report and its episodes."""

from functools import lru_cache
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field, ValidationError

from forkyard.reporting import reports
from forkyard.rollout.store import Store
from forkyard.scores.causes import read_causes
from forkyard.scores.reliability import report
from forkyard.scores.totals import Retry
from forkyard.train.journal import is_of_changing_model
from forkyard.viewer.advice import after_episode, after_run
from forkyard.viewer.findings import RunFindings
from forkyard.viewer.folders import Folders, Missing
from forkyard.viewer.grid import Filters, Place, chosen_findings, grid, neighbours
from forkyard.viewer.overview import Page
from forkyard.viewer.responding import live
from forkyard.viewer.side_by_side import side_by_side
from forkyard.viewer.story import story


class _RunFilters(Filters):
    run: str


class _EpisodeQuery(BaseModel):
    run: str
    task: str
    attempt: int = Field(ge=0, lt=2**63)
    beside: int | None = Field(default=None, ge=0, lt=2**63)
    raw: bool = False  # neither Markdown nor JSON is formatted
    grid: str = ""  # the filters of the page that led here, as its query


def _filters(query: str) -> Filters:
    try:
        return Filters.model_validate(dict(parse_qsl(query)))
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from None


def _episode(store: Store, query: _EpisodeQuery, filters: Filters, found: RunFindings | None) -> Page:
    """With `found`, the reader walks through the attempts that the filters keep, and otherwise through the task's."""
    briefs, manifest = store.briefs(query.task), store.manifest
    wanted = list(dict.fromkeys(number for number in (query.attempt, query.beside) if number is not None))
    lacking = set(wanted) - {brief.attempt for brief in briefs}
    if lacking:
        raise Missing(f"{query.run}: there is no attempt {min(lacking)} at the task {query.task}")
    stories = [story(store, store.get(query.task, number), manifest.keys) for number in wanted]
    stories.sort(key=lambda one: one.episode.outcome != "pass")
    if found:
        earlier, later = neighbours(store, filters, found, Place(query.task, query.attempt))
    else:
        places = [Place(query.task, brief.attempt) for brief in briefs]
        earlier = max((one for one in places if one.attempt < query.attempt), default=None)
        later = min((one for one in places if one.attempt > query.attempt), default=None)
    return dict(query) | {
        "filters": filters,
        "earlier": earlier,
        "later": later,
        "briefs": briefs,
        "stories": stories,
        "plan": manifest.plan,
        "retries": [Retry.of(earlier) for earlier in store.retried(query.task) if earlier.attempt in wanted],
        "both": side_by_side(*stories) if len(stories) > 1 else None,
        "advice": after_episode(query.run, store, stories[-1]),
    }


def add_run_routes(app: FastAPI, folders: Folders) -> None:
    @lru_cache(maxsize=4)
    def findings_at(_stamp: str, run: str, task: str, find: str, tag: str) -> RunFindings:
        """They take most of a large run's time, and stay the same from one page or cause to the next."""
        with folders.read(run) as store:
            return chosen_findings(store, Filters(task=task, find=find, tag=tag))

    def findings_of(run: str, filters: Filters) -> RunFindings:
        return findings_at(folders.stamp([folders.run(run)]), run, filters.task, filters.find, filters.tag)

    @app.get("/run")
    def run(request: Request, filters: Annotated[_RunFilters, Query()]) -> Response:
        def build() -> Page:
            found = findings_of(filters.run, filters)
            with folders.read(filters.run) as store:
                shown = grid(store, filters, held=request.headers.get("x-rows", "").split(), found=found)
                drawn = is_of_changing_model(store.folder)
                advice = after_run(filters.run, store, found.causes)
            return {"run": filters.run, "filters": filters, "grid": shown, "drawn": drawn, "advice": advice}

        return live(folders, request, "run", [filters.run], build)

    @app.get("/report")
    def report_page(request: Request, run: str) -> Response:
        def build() -> Page:
            result = report(folders.name(folders.run(run)))
            with folders.read(run) as store:
                advice = after_run(run, store, read_causes(store))
            return {"run": run, "blocks": reports.report(result), "advice": advice}

        return live(folders, request, "report", [run], build)

    @app.get("/episode")
    def episode(request: Request, query: Annotated[_EpisodeQuery, Query()]) -> Response:
        def build() -> Page:
            filters = _filters(query.grid)
            found = findings_of(query.run, filters) if filters.but() else None
            with folders.read(query.run) as store:
                return _episode(store, query, filters, found)

        return live(folders, request, "episode", [query.run], build)
