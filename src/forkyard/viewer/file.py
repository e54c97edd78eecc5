"""A whole run as one page that needs nothing else."""

from pathlib import Path

from forkyard.core.errors import BadInput
from forkyard.measure.reliability import Report
from forkyard.runs.store import read_run
from forkyard.sheets import reports
from forkyard.viewer.grid import Filters, grid
from forkyard.viewer.pages import Anchors, templates
from forkyard.viewer.story import story
from forkyard.worlds.files import replacing


def write_html(path: Path, report: Report) -> None:
    """It holds one episode in memory at a time."""
    try:
        with (
            read_run(Path(report.run)) as store,
            replacing(path) as partial,
            partial.open("w", encoding="utf-8") as file,
        ):
            page = (
                templates()
                .get_template("file.html")
                .generate(
                    to=Anchors(),
                    run=report.run,
                    sheet=reports.report(report),
                    grid=grid(store, Filters(), whole=True),
                    story=lambda task, attempt: story(store, store.get(task, attempt)),
                )
            )
            file.writelines(page)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror or error}") from None
