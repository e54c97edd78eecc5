"""What `improve` reports."""

from forkyard.core.records import Record, Versioned, rare
from forkyard.models.settings import ModelSettings
from forkyard.rollout.manifest import Plan
from forkyard.scores.causes import Cause
from forkyard.scores.statistics import Interval

RESULT, REQUEST = "improvement.json", "request.json"


class ImproveRequest(Versioned):
    """What the latest command on a folder asked for, without secrets, so that it can be given again."""

    plan: Plan
    designer: ModelSettings | None = None
    methods: tuple[str, ...] = ()
    start: str | None = None
    train: bool = False


class MethodResult(Record):
    method: str
    kept: bool = False
    gain: float | None = None  # in pass@1 on the set-aside tasks, over what was kept before it
    interval: Interval | None = None
    cost: float | None = None
    rollouts: int = 0  # whole episodes
    probes: int = 0  # single replies
    candidates: int = 0
    tokens: float | None = None  # of the agent, that it adds to an episode
    reason: str | None = None  # why it was skipped, or nothing was kept
    diffs: dict[str, str] = rare({})  # if it was kept: what it changed, by the name of the file


class Improvement(Versioned):
    file: str  # the layers that were given, and those that were kept
    diff: str | None = None  # the file with the changes to the instructions and the tools' descriptions
    guards: str | None = None  # the file with the functions of those that were kept
    model: str | None = None  # if training was kept
    causes: tuple[Cause, ...] = ()  # on the training tasks, at the start
    steps: tuple[MethodResult, ...] = ()
    tasks: int = 0  # in the test split
    before: float | None = None  # pass@1 there, as is the next
    after: float | None = None
    interval: Interval | None = None  # of the gain
    bounds: Interval | None = rare(None)  # of the gain, where test attempts lack a verdict
    improved: bool = False  # that interval is above zero
    detectable: float | None = None  # about the least gain that so many tasks would show
    stopped: str | None = None  # why the budget stopped it
    cost: float | None = None
    complete: bool = True

    @property
    def kept(self) -> list[MethodResult]:
        return [step for step in self.steps if step.kept]
