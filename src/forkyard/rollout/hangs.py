"""Whether a call that hung, or used up a limit, did so for its arguments or because the machine is sick."""

from collections.abc import Sequence

from forkyard.core.episodes import Action, Briefing, Check, Exchange, Observation, Step, Verdict
from forkyard.core.errors import AttemptError, LimitReached, Unreachable
from forkyard.core.messages import ToolCall
from forkyard.core.protocols import Instance, World
from forkyard.core.tasks import Task
from forkyard.core.text import shorten
from forkyard.worlds import conduct

_PROBE = "probe"  # a call with no arguments, which shows only that the process answers


class Hang(LimitReached):
    """With all that is needed to try it again."""

    def __init__(self, error: LimitReached, history: Sequence[Exchange], call: ToolCall) -> None:
        super().__init__(str(error))
        self.history, self.call = tuple(history), call
        self.unreachable = isinstance(error, Unreachable)

    @property
    def observation(self) -> Observation:
        return Observation(text=f"Error: {shorten(str(self), 2000)}", ended_by="hang")

    def verdict(self, task: Task, steps: Sequence[Step]) -> Verdict:
        """Where the call caused it."""
        check = Check(kind="hang", subject=self.call.name, passed=False, reason=shorten(str(self), 2000))
        return conduct.with_attempts(Verdict(checks=(check,)), task, (), steps)


class HangWatcher:
    """A bare instance whose hangs can be tried again."""

    def __init__(self, instance: Instance) -> None:
        self._instance = instance

    @property
    def briefing(self) -> Briefing:
        return self._instance.briefing

    async def step(self, action: Action) -> Observation:
        try:
            return await self._instance.step(action)
        except LimitReached as error:
            if isinstance(action, ToolCall):
                raise Hang(error, self._instance.history, action) from None
            raise


async def caused_by_call(hang: Hang, world: World, task: Task, seed: int) -> bool:
    """On a fresh copy the call hangs again, and after that, calls that are known to be good do not."""
    control, calls = _good_calls(hang, world, task)
    # Unless the tool itself is seen to work, there must be arguments to blame, and no service that may be down.
    if not any(call.name == hang.call.name and call.id != _PROBE for call in calls) and (
        hang.unreachable or not hang.call.arguments
    ):
        return False
    try:
        async with world.open(task, seed) as instance:
            for exchange in hang.history[len(instance.history) :]:
                await instance.step(exchange.action)
            try:
                await instance.step(hang.call)
                return False
            except LimitReached:
                pass
        async with world.open(control, seed) as instance:
            for call in calls:
                await instance.step(call)
    except AttemptError:
        return False
    return True


def _good_calls(hang: Hang, world: World, task: Task) -> tuple[Task, Sequence[ToolCall]]:
    """Best of all a solution that uses the same tool, which shows that the tool itself is well."""
    solved = [one for one in (task, *world.tasks) if one.solution]
    same_tool = (one for one in solved if any(call.tool == hang.call.name for call in one.solution or ()))
    answered = [exchange.action for exchange in hang.history if isinstance(exchange.action, ToolCall)]
    control = next(same_tool, None)
    if not control and solved and all(call.name != hang.call.name for call in answered):
        control = solved[0]
    if control:
        return control, [call.to_call() for call in control.solution or ()]
    return task, answered or [ToolCall(name=hang.call.name, id=_PROBE)]
