"""The runs with which a command measures its changes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from forkyard.core.episodes import Outcome
from forkyard.core.errors import AttemptError
from forkyard.core.protocols import Progress
from forkyard.core.tasks import Task
from forkyard.experiment.experiment import Experiment
from forkyard.scores.reliability import Report, report


@dataclass
class Player:
    experiment: Experiment
    progress: Progress = lambda *_: None
    reports: dict[Path, Report] = field(default_factory=dict)  # of every run so far
    complete: bool = True  # every attempt so far has a verdict

    async def run(self, side: str, name: str, remark: str, tasks: Sequence[Task], **changes: Any) -> Path:
        """A baseline is asked for many times, and is opened again only while it has errors to retry."""
        folder = self.experiment.folder / side / name
        if folder in self.reports and self.reports[folder].complete:
            return folder

        def tell(outcomes: Counter[Outcome], planned: int) -> None:
            self.progress(f"{side} tasks", outcomes.total(), planned, remark)

        await self.experiment.play(
            f"{side}/{name}", tell, tasks=tuple(task.id for task in tasks), split=None, **changes
        )
        self.reports[folder] = played = report(folder)
        if not (played.complete or self.fault(folder)):
            if played.pass_at_1 is None:
                raise AttemptError(f"{folder}: no attempt has a verdict: {played.error_causes[0].what}")
            self.complete = False
        return folder

    def fault(self, run: Path) -> str | None:
        """An error that the change under trial caused. It is a finding, and leaves nothing unfinished."""
        return None
