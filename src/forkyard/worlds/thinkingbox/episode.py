"""One attempt under ThinkingBox's rules: what runs, what counts towards the limits, and what ends it."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field

from forkyard.core.episodes import Action, Briefing, Exchange, Observation, Reply, Step, Verdict
from forkyard.core.errors import Diverged
from forkyard.core.messages import ToolCall
from forkyard.core.protocols import Judge
from forkyard.core.reasoning import speech
from forkyard.core.text import encodable, shorten
from forkyard.worlds.replay import replay
from forkyard.worlds.thinkingbox.context import context
from forkyard.worlds.thinkingbox.dataset import ThinkingBoxTask
from forkyard.worlds.thinkingbox.grading import ThinkingBoxGrader
from forkyard.worlds.thinkingbox.servers import ServerSession, json_object
from forkyard.worlds.thinkingbox.tools import Offer


@dataclass
class ThinkingBoxInstance:
    task: ThinkingBoxTask
    briefing: Briefing
    session: ServerSession
    offers: Mapping[str, Offer]
    grader: ThinkingBoxGrader
    reopen: Callable[[], AbstractAsyncContextManager["ThinkingBoxInstance"]]
    history: list[Exchange] = field(default_factory=list)
    _unrun: set[int] = field(default_factory=set)  # the calls in the history that have no result
    _said: str = ""  # the last text for the user
    _turns: int = 0  # texts for the user, and replies that hold calls

    async def step(self, action: Action) -> Observation:
        action = Reply(text=speech(action.text)) if isinstance(action, Reply) else action
        observation = self._reply(action) if isinstance(action, Reply) else await self._call(action)
        self.history.append(Exchange(action=action, observation=observation))
        return observation

    @property
    def _spent(self) -> bool:
        limit = self.task.script.test.case.max_agent_sim_turns
        return limit is not None and self._turns >= limit

    def _reply(self, reply: Reply) -> Observation:
        self._turns += bool(reply.text)
        self._said = reply.text or self._said
        if self._said.strip().endswith("<DONE>"):
            return Observation(ended_by="agent")
        if self._spent:
            return Observation(ended_by="max_steps")
        if not self.task.user:
            return Observation(ended_by="agent")
        answered = sum(isinstance(exchange.action, Reply) for exchange in self.history)
        if answered >= self.task.script.test.case.max_user_sim_turns:
            return Observation(ended_by="max_turns")
        return Observation(ended_by="agent", answerable=True)

    async def _call(self, call: ToolCall) -> Observation:
        self._said = call.aside or self._said
        names = call.among or (call.name,)
        ending = [n for n, name in enumerate(names) if name in self.offers and self.offers[name].rules.is_end_turn]
        if ending:
            self._unrun.update([] if call.position in ending else [len(self.history)])
            if call.position >= ending[-1]:
                return Observation(ended_by="agent")
            return Observation(text="" if call.position in ending else f"Not run: {names[ending[-1]]} ends the turn.")
        if call.position == 0:
            self._turns += bool(call.aside)
            if self._spent:
                self._unrun.add(len(self.history))
                return Observation(ended_by="max_steps")
            self._turns += 1
        observation = await self._run(call)
        if call.position < len(names) - 1:  # of a reply's calls, only the last may speak to the user
            return observation.model_copy(update={"direct": ""})
        if self._spent:
            return observation.model_copy(update={"direct": "", "ended_by": "max_steps"})
        self._turns += bool(observation.direct)
        return observation

    async def _run(self, call: ToolCall) -> Observation:
        if call.malformed:
            return Observation(text=f"Error: {call.malformed.cause}", rejected=True)
        offer = self.offers.get(call.name)
        if offer is None or offer.server is None:
            return Observation(text=f"Error: function '{shorten(call.name)}' does not exist", rejected=True)
        text, failed = await self.session.servers[offer.server].call(call.name, call.arguments)
        failed = failed or text.startswith('{"error": "')  # how the bench's servers refuse a call
        template = offer.rules.direct_response
        if template is None:
            return Observation(text=text, rejected=failed)
        try:
            values = json_object(text)
            if values is not None:
                return Observation(text=text, rejected=failed, direct=encodable(template.format(**values)))
        except (LookupError, ValueError, TypeError, AttributeError):
            pass
        return Observation(text="Error in function execution", rejected=True)

    @asynccontextmanager
    async def fork(self) -> AsyncIterator["ThinkingBoxInstance"]:
        """By replay: a copy of the process would share its files and its search collection with this one."""
        history = list(self.history)
        async with self.reopen() as child:
            try:
                await replay(child, history)
            except Diverged as error:
                raise Diverged(
                    f"the attempt cannot be forked: {error}. If the server reads the clock, pin it with --option clock"
                ) from None
            yield child

    async def grade(self, steps: Sequence[Step], judge: Judge | None = None) -> Verdict:
        seen = context(self.briefing, self.task.script, self.history, self._unrun, steps)
        return await self.grader.grade(self.task.script, self.session, seen, judge)
