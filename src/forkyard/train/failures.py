"""Why a training ended before its last stage, kept in its folder until it is started again."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from forkyard.core.errors import CheckFailed, ForkyardError
from forkyard.core.records import Versioned
from forkyard.files.records import write_record
from forkyard.rollout.causes import failure

FILE = "failure.json"


class TrainingFailure(Versioned):
    message: str
    by_recipe: bool  # so that to go on as it is would fail again


@contextmanager
def keeping_failure(out: Path) -> Iterator[None]:
    (out / FILE).unlink(missing_ok=True)
    try:
        yield
    except Exception as error:
        record = TrainingFailure(message=failure(error).message, by_recipe=isinstance(error, CheckFailed))
        with suppress(ForkyardError, OSError):  # a full disk must not hide the cause
            write_record(out / FILE, record)
        raise
