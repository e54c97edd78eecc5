"""A whole run as one page that needs nothing else."""

from collections.abc import Iterator
from pathlib import Path

from forkyard.reporting import reports
from forkyard.rollout.store import read_run
from forkyard.scores.reliability import Report
from forkyard.viewer.grid import Filters, grid
from forkyard.viewer.pages import Anchors, templates
from forkyard.viewer.story import story


def to_html(report: Report) -> Iterator[str]:
    """In pieces, with one episode in memory at a time."""
    page = templates().get_template("file.html")
    with read_run(Path(report.run)) as store:
        yield from page.generate(
            to=Anchors(),
            run=report.run,
            blocks=reports.report(report),
            grid=grid(store, Filters(), whole=True),
            story=lambda task, attempt: story(store, store.get(task, attempt)),
        )
