"""A whole run as one page that needs nothing else."""

from collections.abc import Iterator
from pathlib import Path

from forkyard.reporting import reports
from forkyard.rollout.store import read_run
from forkyard.scores.causes import read_causes
from forkyard.scores.reliability import Report
from forkyard.viewer.advice import after_run
from forkyard.viewer.findings import with_cause
from forkyard.viewer.grid import Filters, grid
from forkyard.viewer.pages import Anchors, templates
from forkyard.viewer.story import story


def to_html(report: Report) -> Iterator[str]:
    """In pieces, with one episode in memory at a time."""
    page = templates().get_template("file.html")
    with read_run(Path(report.run)) as store:
        whole = grid(store, Filters(), whole=True)
        yield from page.generate(
            to=Anchors(),
            run=report.run,
            blocks=reports.report(report),
            grid=whole,
            filters=Filters(),
            raw=False,
            with_cause=lambda key: with_cause(store, whole.findings, key),
            advice=after_run(report.run, store, read_causes(store)),
            story=lambda task, attempt: story(store, store.get(task, attempt), whole.manifest.keys),
        )
