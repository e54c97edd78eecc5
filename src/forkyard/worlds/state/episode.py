"""One attempt on Python data, which lives in a process of its own."""

import os
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

from forkyard.core.abilities import RemembersAnswers
from forkyard.core.episodes import Action, Briefing, Check, Difference, Exchange, Observation, Reply, Step, Verdict
from forkyard.core.errors import AttemptError, Diverged
from forkyard.core.messages import Message, ToolCall, ToolSpec
from forkyard.core.protocols import Judge
from forkyard.core.reasoning import speech
from forkyard.core.text import encodable, redact, shorten
from forkyard.processes.copies import CopyableWorker
from forkyard.worlds import conduct
from forkyard.worlds.state.differences import NetChanges, net, row_changes
from forkyard.worlds.state.inside.adapter import Opening, Played, Result, SeededCall
from forkyard.worlds.state.inside.tracker import EntryChange
from forkyard.worlds.state.tasks import StateTask


class MadeCall(NamedTuple):
    call: SeededCall
    result: Result
    changes: list[EntryChange]


class StateRules(Protocol):
    """What an attempt asks of its world."""

    undoes_rejected: bool

    def process(self, start: str) -> AbstractAsyncContextManager[tuple[CopyableWorker, Opening]]: ...

    async def differences(self, task: StateTask, made: Sequence[MadeCall]) -> list[Difference]: ...

    def own_checks(self, task: StateTask, history: Sequence[Exchange]) -> Sequence[Check]: ...


def net_of(made: Sequence[MadeCall]) -> NetChanges:
    return net(change for call in made for change in call.changes)


def make_call(call: ToolCall, task: StateTask, made: Sequence[MadeCall]) -> SeededCall:
    """Its seed is the same in each attempt's first accepted call of a tool, in each second, and so on."""
    number = sum(earlier.call.name == call.name and not earlier.result.rejected for earlier in made)
    return SeededCall(
        call.name,
        call.arguments,
        seed=f"{task.id} {number} {call.name}",
        by_user=call.by_user,
        unreadable=call.malformed.cause if call.malformed else "",
        first=call.position == 0,
        last=call.position + 1 >= len(call.among),
    )


@dataclass
class StateInstance:
    world: StateRules
    task: StateTask
    briefing: Briefing
    process: CopyableWorker
    history: list[Exchange] = field(default_factory=list)
    made: list[MadeCall] = field(default_factory=list)
    replacements: AsyncExitStack = field(default_factory=AsyncExitStack)  # holds a process that took over

    async def step(self, action: Action) -> Observation:
        changes: list[EntryChange] = []
        if isinstance(action, Reply):
            result: Result = await self.process.call("reply", action.text, doing="taking a reply")
        else:
            call = make_call(action, self.task, self.made)
            result, changes = await self.process.call("call", call, doing=f"running {shorten(call.name, 80)}")
            if changes and result.rejected and self.world.undoes_rejected:
                await self._rebuild()
                changes = []
            else:
                self.made.append(MadeCall(call, result, changes))
        observation = Observation(
            text=encodable(result.text),
            rejected=result.rejected,
            ended_by=result.ended_by,
            answerable=result.answerable,
            new_tools=tuple(ToolSpec(**tool) for tool in result.new_tools),
        )
        if observation.new_tools:
            self.briefing = self.briefing.model_copy(update={"tools": (*self.briefing.tools, *observation.new_tools)})
        rows = tuple(row_changes(changes, action.arguments)) if isinstance(action, ToolCall) else ()
        crash = result.crash and redact(result.crash, os.environ)
        self.history.append(Exchange(action=action, observation=observation, changes=rows, crash=crash))
        return observation

    async def _rebuild(self) -> None:
        """Undo the last call: a new process makes the earlier ones again. That is cheaper than a spare copy."""
        await self.replacements.aclose()
        self.process, _ = await self.replacements.enter_async_context(self.world.process(self.task.start))
        for made in self.made:
            _, changes = await self.process.call("call", made.call, doing=f"running {made.call.name} again")
            if repr(changes) != repr(made.changes):
                raise Diverged(f"a rejected call cannot be undone, as {made.call.name} does not replay the same way")

    @asynccontextmanager
    async def fork(self) -> AsyncIterator["StateInstance"]:
        async with self.process.fork() as process, AsyncExitStack() as stack:
            yield replace(self, process=process, history=list(self.history), made=list(self.made), replacements=stack)

    async def grade(self, steps: Sequence[Step], judge: Judge | None = None) -> Verdict:
        actions = [exchange.action for exchange in self.history]
        last = steps or self.history
        played = Played(
            task=self.task.model_dump(include={"id", "says", "content"}),
            ended_by=last[-1].observation.ended_by if last else None,
            replies=[speech(action.text) for action in actions if isinstance(action, Reply)],
            asides=[speech(action.aside) for action in actions if isinstance(action, ToolCall)],
        )
        graded, late = await self.process.call("grade", played, doing="grading")
        if late and self.made:
            self.made[-1] = self.made[-1]._replace(changes=[*self.made[-1].changes, *late])
        checks = [*(Check(**check) for check in graded.checks), *self.world.own_checks(self.task, self.history)]
        found = []
        if graded.by_state or not all(check.passed for check in checks):
            found = await self.world.differences(self.task, self.made)
        return await self._with_rubrics(Verdict(differences=tuple(found), checks=tuple(checks)), steps, judge)

    async def _with_rubrics(self, verdict: Verdict, steps: Sequence[Step], judge: Judge | None) -> Verdict:
        """By the benchmark's own prompt, if it has one and the answers are not known already."""
        known: set[str] = set(judge.answers if isinstance(judge, RemembersAnswers) else ())
        if judge and not verdict.failed and any(question not in known for question in self.task.rubrics):
            said = [*((message.role, message.content) for message in self.briefing.history), *_conversation(steps)]
            prompt = await self.process.call("judge_prompt", self.task.id, said, doing="writing to the judge")
            answer = await judge.complete([Message(**message) for message in prompt]) if prompt else None
            if answer is not None:
                checks = await self.process.call("judgement", self.task.id, answer, doing="reading the judge's answer")
                if not checks:
                    raise AttemptError(f"the judge's answer is not in the benchmark's form: {shorten(answer)}")
                return verdict.model_copy(update={"checks": (*verdict.checks, *(Check(**one) for one in checks))})
        return await conduct.with_rubrics(verdict, self.task, steps, judge)


def _conversation(steps: Sequence[Step]) -> Iterator[tuple[str, str | None]]:
    for step in steps:
        if isinstance(step.action, Reply):
            yield "assistant", speech(step.action.text)
            yield "user", step.observation.text
        else:
            if not step.action.position:
                yield "assistant", speech(step.action.aside) or None
            yield "tool", step.observation.text
