"""What every outside trainer gets: the tasks on offer, and an attempt that takes replies and ends with a reward."""

from collections.abc import Sequence

from forkyard.core.episodes import Action, Ending, Reply, Verdict
from forkyard.core.errors import BadInput
from forkyard.core.messages import Message
from forkyard.core.records import Record
from forkyard.core.tasks import Task
from forkyard.core.text import encodable
from forkyard.experiment.held_out import HeldOut, for_evaluation
from forkyard.experiment.preparation import playable
from forkyard.layers.user import Manner
from forkyard.rollout.layered import LayeredInstance, LayeredWorld

TRAIN = "train"
_MAX_STEPS = 50


def offered(world: LayeredWorld, split: str, ids: Sequence[str] = ()) -> list[Task]:
    """A split's tasks, or those of them that `ids` names. Raises BadInput unless each can be played and graded."""
    if not split:
        raise BadInput(f"give a split, such as {TRAIN}")
    tasks = playable(world, split, ids)
    if split.casefold() == TRAIN:
        refuse_held_out(world, tasks)
    has_manner = any(isinstance(layer, Manner) for layer in world.layers)
    for task in tasks:
        if not world.user and (task.user or task.simulator or has_manner):
            raise BadInput(f"task {task.id} needs a simulated user: give user_model, or --user-model to `serve`")
        if not world.judge and task.needs_judge:
            raise BadInput(f"task {task.id} needs a judge: give judge_model, or --judge-model to `serve`")
    return tasks


def refuse_held_out(world: LayeredWorld, tasks: Sequence[Task]) -> None:
    held_out = HeldOut(filter(for_evaluation, world.tasks))
    for task in tasks:
        why = held_out.why(task)
        if why:
            raise BadInput(f"task {task.id} {why}, so it must not be trained on")


class AttemptScore(Record):
    """All that a trainer hears of a verdict, whose details would give away the expected state."""

    reward: float | None  # None if it must not be learnt from
    passed: bool | None
    shaping: float
    ended_by: Ending
    unscored: str = ""  # why there is no reward

    @classmethod
    def of(cls, verdict: Verdict, shaping: float, ended_by: Ending) -> "AttemptScore":
        unscored = "a known cheat passes this task" if verdict.cheats else verdict.reason if verdict.unchecked else ""
        reward = None if unscored else verdict.score + shaping
        passed = None if verdict.unchecked else verdict.passed
        return cls(reward=reward, passed=passed, shaping=shaping, ended_by=ended_by, unscored=unscored)


class TrainerAttempt:
    """Plays by the rules of the `tools` agent. It is over once it has a `score`; an AttemptError leaves it without."""

    def __init__(self, world: LayeredWorld, instance: LayeredInstance, max_steps: int | None) -> None:
        self.instance = instance
        self.max_steps = max_steps or world.traits.max_steps or _MAX_STEPS
        self.steps = 0
        self.score: AttemptScore | None = None

    async def answer(self, reply: Message) -> list[Message]:
        """Act on the model's reply, and give the messages that follow it."""
        self.steps += 1
        answers, said = [], []  # what tools say in the agent's name may not come between a reply's results
        ending: Ending | None = None
        for action in _actions(reply):
            observation = await self.instance.step(action)
            ending = observation.ended_by
            if not (ending and isinstance(action, Reply)):
                answers.append(observation.answering(action))
            if observation.direct:
                said.append(Message(role="assistant", content=observation.direct))
            if ending:
                break
        if ending or self.steps >= self.max_steps:
            await self.end(ending or "max_steps")
        return answers + said

    async def end(self, ending: Ending) -> AttemptScore:
        """Grade it as it stands."""
        self.score = self.score or AttemptScore.of(await self.instance.grade([]), self.instance.shaping, ending)
        return self.score


def _actions(reply: Message) -> Sequence[Action]:
    """Each call knows the rest of its reply, for worlds whose rules look at a reply as a whole."""
    calls, words = reply.tool_calls, encodable(reply.content)
    among = tuple(call.name for call in calls) if len(calls) > 1 else ()
    placed = [
        call.model_copy(update={"aside": "" if position else words, "among": among, "position": position})
        for position, call in enumerate(calls)
    ]
    return placed or [Reply(text=words)]
