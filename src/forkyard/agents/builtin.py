"""The agents that come with Forkyard."""

import random
from collections.abc import Sequence
from typing import Protocol, cast

from forkyard.core.episodes import Reply, actions_of
from forkyard.core.messages import Message, ToolSpec
from forkyard.core.protocols import Env, Model
from forkyard.core.tasks import Task, solution_actions


class Seeded(Protocol):
    """The runner's model."""

    @property
    def seed(self) -> int: ...


class ToolsAgent:
    """Native tool calls: run what the model calls, and say what it says."""

    resumable = True
    needs_model = True

    async def reply(self, model: Model, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> Message:
        return (await model.complete(messages, tools)).message

    async def run(self, env: Env, model: Model, prefix: Sequence[Message]) -> None:
        messages = list(prefix)
        while True:
            reply = await self.reply(model, messages, env.briefing.tools)
            messages.append(reply)
            said = []  # by tools in the agent's name, which may not come between a reply's results
            for action in actions_of(reply):
                observation = await env.step(action)
                if observation.over:
                    return
                messages.append(observation.answering(action))
                if observation.direct:
                    said.append(Message(role="assistant", content=observation.direct))
            messages += said


class ScriptedAgent:
    """Plays without a model, so that a task's simulated user and judge can be done without too."""


class SolutionAgent(ScriptedAgent):
    """Makes the reference calls and says every `says`. It should pass every task."""

    resumable = False

    def __init__(self, tasks: Sequence[Task]) -> None:
        self.tasks = {task.id: task for task in tasks}

    async def run(self, env: Env, model: Model, prefix: Sequence[Message]) -> None:
        task = self.tasks[env.briefing.task]
        calls = await task.reference() or ()
        for action in solution_actions(calls, task.says):
            observation = await env.step(action)
        # A benchmark may count only a conversation that the user has ended.
        while not observation.over and (task.simulator or not task.user):
            observation = await env.step(Reply(text="That is all done."))


class ErraticAgent(SolutionAgent):
    """Follows the solution and repeats a call that is rejected, but gives up before a third of its calls.

    It stands in for a teacher that sometimes fails, where there is no model to be one.
    """

    resumable = True

    async def run(self, env: Env, model: Model, prefix: Sequence[Message]) -> None:
        task, chance = self.tasks[env.briefing.task], random.Random(cast(Seeded, model).seed)
        played = prefix[len(env.briefing.messages()) :]  # before a fork
        accepted = [m for m in played if m.role == "user" or (m.role == "tool" and not m.rejected)]
        *actions, last = solution_actions(await task.reference() or (), task.says)
        if not any(isinstance(action, Reply) for action in actions):
            accepted = [message for message in accepted if message.role == "tool"]
        actions = actions[len(accepted) :]
        while actions and chance.random() > 1 / 3:
            observation = await env.step(actions[0])
            if not observation.rejected:
                actions.pop(0)
        await env.step(Reply(text="I give up.") if actions else last)


class IdleAgent(ScriptedAgent):
    """Does nothing and says nothing. It should fail every task."""

    resumable = True

    async def run(self, env: Env, model: Model, prefix: Sequence[Message]) -> None:
        await env.step(Reply(text=""))
