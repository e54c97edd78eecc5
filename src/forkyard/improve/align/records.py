"""How `align` is set up, what it reports, and its file."""

import os
from pathlib import Path

from pydantic import Field

from forkyard.core.errors import BadInput
from forkyard.core.records import Record, Versioned
from forkyard.experiment.change import Change
from forkyard.files.records import write_record
from forkyard.layers.files import Spec, build, read_layers, write_layers
from forkyard.layers.interface.layer import Interface
from forkyard.models.settings import ModelSettings
from forkyard.scores.comparison import PairedDifference

FILE, RESULT, VERIFIED = "interface.yaml", "alignment.json", "verified.json"


class Effort(Record):
    rounds: int = Field(default=4, ge=1, le=100)
    forks: int = Field(default=400, ge=1)  # in the search from one rejected call
    agents: tuple[str, ...] = ()  # that the result is also measured with, as are the next
    models: tuple[ModelSettings, ...] = ()


class Version(Record):
    number: int
    by: str
    rules: tuple[str, ...]
    gain: PairedDifference | None = None  # on the set-aside tasks
    rejected: str | None = None


class Figures(Record):
    success: float
    invalid_rate: float | None
    tokens: float  # of the agent in an episode, as is the next
    seconds: float


class Transfer(Record):
    agent: str
    model: str | None
    before: Figures
    after: Figures
    gain: PairedDifference


class Alignment(Versioned):
    file: str | None = None
    reason: str | None = None  # why there is none
    set_aside: tuple[str, ...] = ()
    versions: tuple[Version, ...] = ()
    kept: int | None = None
    guards: tuple[str, ...] = ()
    stopped: str | None = None
    transfers: tuple[Transfer, ...] = ()  # on the test split; the first is the agent that it was learnt from
    explained_failures: int | None = None  # bare attempts there with a rejected call that it explains
    other_failures: int | None = None
    attempts: int = 0  # all that were played
    cost: float | None = None
    complete: bool = True


class Verified(Record):
    rule: str
    fault: str | None  # why it does not hold


class Verification(Record):
    rules: tuple[Verified, ...]


class LatestVerification(Versioned):
    """Kept in `align`'s own folder, for the viewer."""

    content: str  # of the interface that was verified
    rules: tuple[Verified, ...]


def spec_of(interface: Interface) -> Spec:
    return {"interface": interface.model_dump(mode="json", exclude_defaults=True)}


def change_of(interface: Interface) -> Change:
    """The interface is innermost, so it explains the world and not the other layers."""
    return Change(inner_layers=(spec_of(interface),), name=interface.content)


def read_interface(path: Path) -> Interface:
    layers = [build(spec)[1] for spec in read_layers(path)]
    if len(layers) != 1 or not isinstance(layers[0], Interface):
        raise BadInput(f"{path}: expected one `interface` layer, as `forkyard align` writes")
    return layers[0]


def keep_verification(path: Path, result: Verification) -> None:
    """An interface that was copied elsewhere, or that is read-only, gets no record."""
    if path.name == FILE and path.with_name(RESULT).exists() and os.access(path.parent, os.W_OK):
        latest = LatestVerification(content=read_interface(path).content, rules=result.rules)
        write_record(path.with_name(VERIFIED), latest)


def approve(path: Path) -> None:
    interface = read_interface(path)
    write_layers(path, [spec_of(interface.model_copy(update={"approved": interface.content}))])
