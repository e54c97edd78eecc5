"""One episode: the only place where an agent, the layers and a bare environment meet."""

import asyncio
import os
import traceback
from collections.abc import Coroutine, Sequence
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from forkyard.agents.clock import AgentClock
from forkyard.agents.harness.host import Harness, has_own_tools
from forkyard.core.abilities import HostsApplications, Loan, ability, resumes
from forkyard.core.episodes import (
    Action,
    Briefing,
    Ending,
    Exchange,
    ModelReply,
    Observation,
    Reply,
    Step,
    Verdict,
    actions_of,
)
from forkyard.core.errors import (
    AttemptError,
    ContextOverflow,
    EpisodeOver,
    HarnessQuit,
    LayerError,
    OutOfTime,
    PermanentError,
)
from forkyard.core.messages import Completion, Message, ToolCall, ToolSpec, latest_images
from forkyard.core.protocols import Env, Instance, Judge, Starting, Wrapper
from forkyard.core.tasks import Task
from forkyard.core.text import encodable, redact
from forkyard.layers.base import Layer
from forkyard.models.codec import standing_after
from forkyard.models.judge import ModelJudge
from forkyard.models.token_model import TokenModel
from forkyard.rollout.causes import outside_cause
from forkyard.rollout.config import RolloutConfig
from forkyard.rollout.handles import EnvHandle, HarnessHandle, ModelHandle
from forkyard.rollout.hangs import Hang, HangWatcher
from forkyard.rollout.layered import layers_around
from forkyard.rollout.log import EpisodeLog, MeteredModel, RecordingUser
from forkyard.rollout.witness import Witness
from forkyard.sandbox.sandbox import Workplace
from forkyard.wire.proxy.transcript import Transcript
from forkyard.worlds import conduct

if TYPE_CHECKING:  # it loads a web framework, which most runs do without
    from forkyard.wire.proxy.recorder import RecordingProxy


@runtime_checkable
class HasWorkplace(Protocol):
    """An instance with a sandbox in which a harness can work."""

    async def workplace(self, mounts: Sequence[str]) -> Workplace: ...


class EpisodeRecorder:
    """Records an episode and holds it to its limits. The agent and the layers get only handles."""

    def __init__(self, instance: Instance, task: Task, config: RolloutConfig, seed: int, log: EpisodeLog) -> None:
        self.instance, self._task, self._config, self.seed, self.log = instance, task, config, seed, log
        self._models = {role: MeteredModel(model, role, log.usage, seed) for role, model in config.models.items()}
        self._envs: list[Env] = [HangWatcher(instance)]
        for number, layer in enumerate(self._layers()):
            state = log.layers.setdefault(number, {"seed": f"{seed} {number}"})
            self._envs.append(layer(EnvHandle(self._envs[-1]), state))
        self._env = self._envs[-1]
        self._brief()
        self._reply: Message | None = None  # the model's latest, until the agent first acts on it
        self._open_calls: list[ToolCall] = []
        self._direct: list[Message] = []
        self._failure: Exception | None = None
        self._model_ran = False
        self._lock = asyncio.Lock()
        self._clock = AgentClock(config.max_seconds)
        self._witness: Witness | None = None
        self._unstarted = [env for env in self._envs if isinstance(env, Starting) and not log.started]

    def _layers(self) -> list[Wrapper]:
        user = RecordingUser(self._models["user"], self.log) if "user" in self._models else None
        return layers_around(self._task, self._config.layers, user, self.log.query)

    def _brief(self) -> None:
        self.briefing = self._env.briefing
        if self.log.query:
            self.briefing = self.briefing.model_copy(update={"query": self.log.query})
        self.log.tools, self.log.keep_images = self.briefing.tools, self.briefing.keep_images
        if not self.log.replies:
            self.log.messages = self.briefing.messages()

    async def start(self) -> None:
        """Let the layers prepare, innermost first. A fork has been through it already."""
        if not self.log.started and len(self._envs) > 1:
            seen = len(self.instance.history)
            # An application's tools, which layers may name, are known only from its first request.
            await self._start_layers(only_the_user=has_own_tools(self._config.agent))
            self.log.opening = tuple(self.instance.history[seen:])
            self._brief()
        self.log.started = True

    async def _start_layers(self, only_the_user: bool = False) -> None:
        while self._unstarted and not (only_the_user and self._unstarted[0] is not self._envs[1]):
            await self._unstarted.pop(0).start()

    @property
    def _host(self) -> HostsApplications:
        host = ability(self.instance, HostsApplications)
        if host is None:
            raise PermanentError("an application needs a world that is a database on this machine")
        return host

    async def lend(self, proxy: "RecordingProxy") -> Loan:
        for layer in self._config.layers:
            if not (isinstance(layer, Layer) and layer.only_text):
                raise LayerError(f"the layer {type(layer).__name__} cannot act on an application's own tools")
        self._witness = proxy.onlooker = Witness(self, self._host, self.log)
        self.adopt(proxy.transcript)
        self.log.own_tools = True
        return await self._host.lend()

    async def begin(self) -> None:
        await self._host.begin()
        self._clock.starting = False

    async def brief_as(self, instructions: str, tools: Sequence[ToolSpec]) -> Briefing:
        """What the layers make of an application's own instructions and tools."""
        self._host.offers(instructions, tools)
        try:
            await self._start_layers()
        except AttemptError as error:
            self._failure = error
            raise
        return self._env.briefing

    @property
    def sees_images(self) -> bool:
        model = ability(self._config.models.get("agent"), TokenModel)
        return model is None or bool(model.codec.vision)

    def adopt(self, transcript: Transcript) -> None:
        """Take the conversation from a harness's proxy. Its actions are then not matched with replies."""
        self.log.transcript = transcript

    def fail(self, error: AttemptError) -> None:
        self._failure = self._failure or error

    async def workplace(self, mounts: Sequence[str]) -> Workplace | None:
        """The task's own sandbox, if it has one, with these paths of this machine in it."""
        holder = ability(self.instance, HasWorkplace)
        if holder is None:
            return None
        self.log.unrecorded = True
        return await holder.workplace(mounts)

    async def complete(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec] = (), seed: int | None = None
    ) -> Completion:
        self._begin_reply()
        completion = await self._ask(messages, tools, seed)
        self._stand_by(completion, messages)
        return completion

    async def draft(self, messages: Sequence[Message], tools: Sequence[ToolSpec] = ()) -> Completion:
        """Paid for, but neither recorded nor counted as a reply."""
        self._refuse_more()
        return await self._ask(messages, tools, None, drafting=True)

    def settle(self, draft: Completion, asked: Sequence[Message]) -> None:
        """Make a draft the reply."""
        self._begin_reply()
        self._stand_by(draft, asked)

    async def _ask(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], seed: int | None, drafting: bool = False
    ) -> Completion:
        try:
            if "agent" not in self._models:
                raise PermanentError("the agent called its model, but the run has no --model")
            with self._clock.waiting():
                self._clock.starting = False
                shown = latest_images(messages, self.log.keep_images)
                completion = await self._models["agent"].complete(shown, tools, seed)
        except AttemptError as error:
            self._failure = error
            raise
        except ContextOverflow as error:
            self._fail_if_never_ran(error)
            raise
        self._model_ran = True
        if not (self.log.transcript or resumes(self._config.agent)):
            names = tuple(tool.name for tool in tools)
            turn = self.log.replies - (not drafting)
            self.log.model_replies += (
                ModelReply(turn=turn, message=completion.message, asked=len(messages), tools=names),
            )
        if completion.refusal:
            if completion.message.content:
                self.log.messages.append(completion.message)
            self.log.ended_by, self.log.refusal = "refusal", completion.refusal
            raise EpisodeOver
        return completion

    def _fail_if_never_ran(self, overflow: ContextOverflow) -> None:
        if not (self.log.steps or self._model_ran):
            self._failure = PermanentError(f"the model never ran, since the first request does not fit: {overflow}")

    def _stand_by(self, completion: Completion, asked: Sequence[Message]) -> None:
        self._reply = None if self.log.transcript else standing_after(completion.message, asked, self.log.messages)
        self.log.truncated += completion.truncated

    async def step(self, action: Action) -> Observation:
        if self.log.ended_by:
            await asyncio.sleep(0)  # or an agent that swallows what follows would never give the event loop back
        with self._clock.waiting():
            if self._witness and isinstance(action, Reply):
                await self._witness.flush()
            return await self._step(action)

    async def _step(self, action: Action) -> Observation:
        async with self._lock:
            if self._clock.expired:
                self._out_of_time()
            if self.log.ended_by or self._failure:
                raise EpisodeOver
            action = action if self.log.transcript else self._transcribe(action)
            seen = len(self.instance.history)
            try:
                observation = await self._env.step(action)
            except Exception as error:
                self._failure = error  # kept, because a framework may swallow it and carry on
                if isinstance(error, Hang):
                    last = Exchange(action=error.call, observation=error.observation)
                    self._note(action, last.observation, [*error.history[seen:], last])
                raise
            self._note(action, observation, self.instance.history[seen:])
            if observation.new_tools:
                self._brief()
            if isinstance(action, ToolCall) or not observation.over:
                self.log.messages.append(observation.answering(action))
            if observation.direct:
                self._direct.append(Message(role="assistant", content=observation.direct))
            if not self._open_calls:  # nothing may come between a reply's calls and their results
                self.log.messages += self._direct
                self._direct = []
            self.log.ended_by = observation.ended_by
            return observation

    def _note(self, action: Action, observation: Observation, below: Sequence[Exchange]) -> None:
        self.log.steps.append(
            Step(turn=self.log.replies - 1, action=action, observation=observation, below=tuple(below))
        )

    def _out_of_time(self) -> None:
        if self.log.ended_by or self._failure:
            return
        if self._clock.own >= self._clock.limit:
            self.log.ended_by = "time"
        else:
            self._failure = AttemptError(f"the agent waited {self._clock.unanswered:.0f} seconds for its own requests")

    async def repeat(self, turn: int, reply: Message) -> None:
        """Act on a stored reply, as if the model had just given it."""
        self.log.replies, self._reply = turn + 1, reply
        for action in actions_of(reply):
            if not self.log.ended_by:
                await self.step(action)

    def _begin_reply(self) -> None:
        self._refuse_more()
        self.log.replies += 1

    def _refuse_more(self) -> None:
        if self._clock.expired:
            self._out_of_time()
        if not self.log.ended_by and not self._failure and self.log.replies >= self._config.max_steps:
            self.log.ended_by = "max_steps"
        if self.log.ended_by or self._failure:
            raise EpisodeOver

    def _transcribe(self, action: Action) -> Action:
        """Add the reply that the action came from or, if the agent has its own model, one that stands for it."""
        if isinstance(action, Reply):
            action = Reply(text=encodable(action.text))
        reply, self._reply = self._reply, None
        if reply and action in actions_of(reply):
            self.log.messages.append(reply)
            self._open_calls = list(reply.tool_calls)
        elif action not in self._open_calls:
            if reply is None:
                self._begin_reply()
            if isinstance(action, Reply):
                self.log.messages.append(Message(role="assistant", content=action.text))
            else:
                action = action.model_copy(update={"id": action.id or f"call_{len(self.log.messages)}"})
                self.log.messages.append(Message(role="assistant", tool_calls=(action,)))
        if isinstance(action, ToolCall) and action in self._open_calls:
            self._open_calls.remove(action)
            reply = next(message for message in reversed(self.log.messages) if action in message.tool_calls)
            position = len(reply.tool_calls) - len(self._open_calls) - 1
            among = tuple(call.name for call in reply.tool_calls) if len(reply.tool_calls) > 1 else ()
            aside = "" if position else reply.content
            return action.model_copy(update={"aside": aside, "among": among, "position": position})
        return action

    async def run(self) -> None:
        """Let the agent play to the end. Raises only for what the agent did not cause."""
        ending: Ending = "agent"
        await self.start()
        try:
            with self._clock.running(self._out_of_time):
                await self._clock.drive(self._run_agent())
        except EpisodeOver:
            pass
        except OutOfTime:
            ending = "time"
        except HarnessQuit as error:
            ending, self.log.crash = "crash", redact(str(error), os.environ)
        except (Exception, BaseExceptionGroup, SystemExit, asyncio.CancelledError) as error:
            current = asyncio.current_task()
            if current and current.cancelling():
                raise
            ending = self._ending_after(error)
        if self._failure:
            raise self._failure
        if self._witness:
            await self._witness.wind_up(self.instance)
            self._witness.refuse_misspelt(self._task)
        self.log.ended_by = self.log.ended_by or ending

    def _ending_after(self, error: BaseException) -> Ending:
        """How an exception out of the agent ends the episode. One that it did not cause is kept as the failure."""
        cause = outside_cause(error, acted=bool(self.log.steps))
        if isinstance(cause, ContextOverflow):
            self._fail_if_never_ran(cause)
            return "context"
        if not self.log.ended_by:
            self._failure = self._failure or cause
            if not self._failure:
                self.log.crash = redact("".join(traceback.format_exception(error))[-8000:], os.environ)
        return "crash"

    def _run_agent(self) -> Coroutine[Any, Any, None]:
        agent, given = self._config.agent, (EnvHandle(self), ModelHandle(self), tuple(self.log.messages))
        if not isinstance(agent, Harness):
            return agent.run(*given)
        if agent.is_program:
            self._clock.starting, self._clock.grace = True, 60
        return agent.run_on(HarnessHandle(self), *given)

    async def grade(self) -> Verdict:
        judge: Judge | None = None
        if "judge" in self._models:
            judge = ModelJudge(self._models["judge"], self._config.retries)
        return await conduct.grade(self.instance, self._task, self.log.steps, judge)
