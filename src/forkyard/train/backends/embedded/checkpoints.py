"""Recording a stage as it goes, so that it can be watched and resumed."""

import pickle
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from forkyard.core.errors import BadInput, ForkyardError, StoreError
from forkyard.core.records import require_format
from forkyard.files.writing import replacing
from forkyard.train.backends.embedded.learner import Learner
from forkyard.train.journal import Entry, append_log, write_log
from forkyard.train.setup import StageJob

FORMAT = 1
FILE = "checkpoint.pt"


class StageJournal:
    """The log is part of the checkpoint, so a resumed stage has no line twice."""

    def __init__(self, job: StageJob, identity: str, learner: Learner, stack: ExitStack) -> None:
        self.job = job
        self.identity = f"{identity} {job.folder.name} {learner.origin}"  # a checkpoint with another is refused
        self.learner = learner
        self.path = job.folder / FILE
        self.entries: list[Entry] = self._restore() if self.path.exists() else []
        write_log(job.folder, self.entries)
        self.trackers = None
        log_with = learner.recipe.log_with
        if log_with:
            from accelerate import Accelerator

            self.trackers = Accelerator(log_with=list(log_with), project_dir=job.folder)
            wandb = {"name": f"{job.folder.parent.name}/{job.folder.name}", "dir": str(job.folder)}
            self.trackers.init_trackers("forkyard", init_kwargs={"wandb": wandb})
            stack.callback(self.trackers.end_training)
        self.clock = time.monotonic()

    def record(self, figures: Entry) -> None:
        started, self.clock = self.clock, time.monotonic()
        entry = {"step": len(self.entries) + 1, **figures, "seconds": self.clock - started}
        self.entries.append(entry)
        if entry["step"] % self.learner.recipe.save_every == 0:
            self.checkpoint()
        append_log(self.job.folder, entry)
        if self.trackers:
            self.trackers.log({name: value for name, value in entry.items() if name != "step"}, step=entry["step"])

    def checkpoint(self) -> None:
        state = {
            "format": FORMAT,
            "identity": self.identity,
            "log": self.entries,
            "weights": {name: weight.detach() for name, weight in self.learner.trained.items()},
            "optimizer": self.learner.optimizer.state_dict(),
        }
        with replacing(self.path) as partial, partial.open("wb") as file:
            try:
                torch.save(state, file)
            except RuntimeError as error:  # torch hides a full disk behind an error of its own
                raise error.__context__ or error from None

    def _restore(self) -> list[Entry]:
        try:
            state = torch.load(self.path, map_location="cpu", weights_only=True)
            version, identity, entries = state["format"], state["identity"], list(state["log"])
        except (OSError, RuntimeError, EOFError, LookupError, TypeError, pickle.UnpicklingError):
            raise BadInput(f"{self.path}: not a readable checkpoint; remove it to start this stage again") from None
        require_format(self.path, "checkpoint", version, FORMAT)
        if identity != self.identity:
            raise BadInput(f"{self.path}: the checkpoint is from another recipe, or from other starting weights")
        self.learner.network.load_state_dict(state["weights"], strict=False)
        self.learner.optimizer.load_state_dict(state["optimizer"])
        return entries


@contextmanager
def recording(job: StageJob, identity: str, learner: Learner) -> Iterator[StageJournal]:
    """When the block ends without an error, the model is saved and takes the checkpoint's place."""
    try:
        with ExitStack() as stack:
            recorder = StageJournal(job, identity, learner, stack)
            yield recorder
        learner.save(job.target)
    except torch.OutOfMemoryError:
        raise ForkyardError(
            f"{job.folder}: the GPU ran out of memory, even for one recomputed sample. The last checkpoint is kept, "
            "and resumes when more is free. `lora` and a lower `max_sequence` need less, in a new folder"
        ) from None
    except StoreError:
        raise
    except OSError as error:
        raise StoreError(f"{job.folder}: {error}. The last checkpoint is kept; run the same command again") from None
    recorder.path.unlink(missing_ok=True)
