"""The simulated user of a task that brings its own prompt, as a benchmark's tasks do."""

from collections.abc import Sequence
from typing import Any

from forkyard import prompts
from forkyard.core.episodes import Action, Briefing, Observation, Reply
from forkyard.core.errors import NothingRecorded
from forkyard.core.messages import Message, ToolCall
from forkyard.core.protocols import Env, Model
from forkyard.core.reasoning import speech
from forkyard.core.tasks import UserSimulator
from forkyard.layers.base import refusal
from forkyard.layers.user import ask_user


class OwnUser:
    """Speaks first, may have tools, and leaves by writing one of its stop words."""

    def __init__(
        self, env: Env, state: dict[str, Any], model: Model, simulator: UserSimulator, manners: Sequence[str] = ()
    ) -> None:
        self.env = env
        self.state = state
        self.model = model
        self.simulator = simulator
        if "messages" not in state:
            prompt = "\n".join([simulator.prompt, *(prompts.source(f"user_{manner}") for manner in manners)])
            state["messages"] = [Message(role="system", content=prompt)]

    async def start(self) -> None:
        self.state["query"] = (await self._answer(self.simulator.greeting)).text

    @property
    def briefing(self) -> Briefing:
        below = self.env.briefing
        return below.model_copy(update={"query": self.state["query"]}) if self.state.get("query") else below

    async def step(self, action: Action) -> Observation:
        if isinstance(action, ToolCall) and action.by_user:
            return refusal(f"only the user can call {action.name}")
        observation = await self.env.step(action)
        if not (isinstance(action, Reply) and observation.answerable):
            return observation
        try:
            return await self._answer(speech(action.text).strip() or "(silence)")
        except NothingRecorded:
            return observation

    async def _answer(self, heard: str) -> Observation:
        """The world's own limit on steps ends a user who only makes calls."""
        messages: list[Message] = self.state["messages"]
        messages.append(Message(role="user", content=heard))  # the user's model speaks as the assistant
        while True:
            reply = await ask_user(self.model, messages, self.simulator.tools)
            messages.append(reply)
            if not reply.tool_calls:
                text = speech(reply.content)
                leaves = any(word in text for word in self.simulator.stop_words)
                return Observation(text=text, ended_by="user" if leaves else None)
            for position, call in enumerate(reply.tool_calls):
                result = await self.env.step(call.model_copy(update={"by_user": True, "position": position}))
                if result.over:
                    return Observation(ended_by=result.ended_by)
                messages.append(result.answering(call))
