"""How `align` is set up, what it reports, and its file."""

from pathlib import Path

from pydantic import Field

from forkyard.core.errors import BadInput
from forkyard.core.records import Record, Versioned
from forkyard.experiment.change import Change
from forkyard.layers.files import Spec, build, read_layers, write_layers
from forkyard.layers.interface.layer import Interface
from forkyard.models.settings import ModelSettings
from forkyard.scores.comparison import PairedDifference

FILE, RESULT = "interface.yaml", "alignment.json"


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


def approve(path: Path) -> None:
    interface = read_interface(path)
    write_layers(path, [spec_of(interface.model_copy(update={"approved": interface.content}))])
