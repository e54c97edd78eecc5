"""Whether a task under layers can still be passed, and whether the layers give its answer away. No model is used."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from forkyard.core.episodes import Briefing, Episode, Exchange, Reply
from forkyard.core.messages import Message
from forkyard.core.protocols import Env, Instance, Model, World
from forkyard.core.tasks import SolutionCall, Task, solution_actions
from forkyard.layers.obstacles import NOT_YET, PENDING, WAIT
from forkyard.rollout.config import RolloutConfig
from forkyard.rollout.export import agents_own
from forkyard.rollout.runner import Runner
from forkyard.worlds.words.facts import mentions

# In general advice, such as "use at most 15 calls", it gives nothing away.
_SMALL_NUMBER = re.compile(r"(?<![\w.,-])\d{1,3}(?!\w|[.,]\d)")


@dataclass(frozen=True)
class Answer:
    """One way to pass a task, and what the bare world tells the agent at the start."""

    calls: Sequence[SolutionCall]
    says: Sequence[str]
    told: str
    solution: Sequence[SolutionCall] = ()  # the task's own
    blind: bool = False  # the calls use facts that they never look up, so an agent needs more than these
    end_values: Sequence[str] = ()  # the task's own, where there are no calls to show them

    def facts(self, first: int = 0) -> list[str]:
        """What an agent must know to make the calls from `first` on, and to say what it must."""
        values = (value for call in self.calls[first:] for value in _scalars(call.arguments))
        return list(dict.fromkeys([*values, *self.end_values, *self.says]))

    @property
    def secrets(self) -> list[str]:
        """The facts that the agent has to find out. One character alone could be anything."""
        return [fact for fact in self.facts() if len(fact) > 1 and not mentions(self.told, fact)]

    def in_text(self, value: object) -> str | None:
        """A secret in any text of this plain data."""
        texts = "\n".join(_scalars(value, numbers=False))
        return next((secret for secret in self.secrets if mentions(texts, secret)), None)

    def overlaps(self, value: object) -> bool:
        """Whether this plain data has any argument of the calls, even one that the agent is told."""
        texts = "\n".join(_scalars(value))
        return any(mentions(texts, fact) for fact in _scalars([call.arguments for call in self.calls]))

    def shown_early(self, episode: Episode) -> Iterator[str]:
        """The secrets that the agent was shown before the bare world, the user or the agent itself had said them."""
        secrets = self.secrets
        for shown, known in _shown_and_known(episode):
            secrets = [secret for secret in secrets if not mentions(known, secret)]
            yield from (secret for secret in secrets if mentions(shown, secret))


def _shown_and_known(episode: Episode) -> Iterator[tuple[str, str]]:
    """At the start and after each step: what the agent read, and what it had a right to know."""
    own = agents_own(episode)
    briefing = episode.messages[: own.index(True)] if any(own) else episode.messages
    instructions = "\n".join(message.content for message in briefing if message.role == "system")
    queries = [message.content for message in briefing if message.role == "user"]
    known = [exchange.observation.text for exchange in episode.opening]
    first_words = next((said for said in episode.user_said if isinstance(said, str)), None)
    known += [query for query in queries if first_words and query in first_words]
    yield "\n".join([_SMALL_NUMBER.sub("", instructions), *queries]), "\n".join(known)
    for step in episode.steps:
        said = step.observation.text if isinstance(step.action, Reply) else json.dumps(step.action.arguments)
        yield step.observation.text, "\n".join([said, *(exchange.observation.text for exchange in step.below)])


async def find_answer(world: World, task: Task, wins: Sequence[Episode] = ()) -> Answer | None:
    """The task's solution. If there is none, or it skips its look-ups, the shortest of these passing episodes."""
    solution = await task.reference()
    if solution is None and not wins:
        return None
    async with world.open(task, 0) as instance:
        told = _text_of(instance.briefing)
        blind = solution is None or await _is_blind(instance, solution, f"{told}\n{task.user or ''}")
    if not (blind and wins):
        return Answer(solution or (), task.says, told, solution or (), blind)
    made = [step.action for step in min(wins, key=lambda won: len(won.steps)).steps if not step.observation.rejected]
    calls = [SolutionCall(tool=a.name, arguments=a.arguments) for a in made if not isinstance(a, Reply)]
    return Answer(calls, task.says, told, solution or ())


async def written_answer(world: World, task: Task) -> Answer | None:
    """What the task itself spells out: its solution, or else what its checks ask for."""
    if task.solution is not None:
        return await find_answer(world, task)
    if not (task.says or task.end_values):
        return None
    async with world.open(task, 0) as instance:
        return Answer((), task.says, _text_of(instance.briefing), blind=True, end_values=task.end_values)


async def _is_blind(env: Env, calls: Sequence[SolutionCall], known: str) -> bool:
    for action in solution_actions(calls, ())[:-1]:
        needed = () if isinstance(action, Reply) else _scalars(action.arguments)
        if not all(mentions(known, value) for value in needed):
            return True
        known += f"\n{(await env.step(action)).text}"
    return False


def _text_of(briefing: Briefing) -> str:
    tools = _scalars([tool.model_dump() for tool in briefing.tools])
    return "\n".join([*(message.content for message in briefing.messages()), *tools])


def _scalars(value: Any, numbers: bool = True) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _scalars(item, numbers)
    elif isinstance(value, str) or (numbers and isinstance(value, int | float) and not isinstance(value, bool)):
        yield str(value)


class _Patient:
    """Follows the answer, repeats a call that was stopped, and uses no fact that the layers kept from it."""

    resumable = False

    def __init__(self, answer: Answer) -> None:
        self.answer, self.seen = answer, set[str]()  # the facts that it has been shown
        self.history: Sequence[Exchange] = ()  # the bare world's
        self.given = 0  # how much of it came with the task

    def watch(self, instance: Instance) -> None:
        self.history, self.given = instance.history, len(instance.history)

    async def run(self, env: Env, model: Model, prefix: Sequence[Message]) -> None:
        answer, self.seen = self.answer, self._facts_in(_text_of(env.briefing))
        if self._missing(self._facts_in(answer.told), 0):
            return
        made = [
            (e.action.name, e.action.arguments) for e in self.history[self.given :] if not isinstance(e.action, Reply)
        ]
        turn = 0
        for number, call in enumerate(answer.calls):
            while turn < call.turn:
                self.seen |= self._facts_in((await env.step(Reply(text="Done."))).text)
                turn += 1
            if (call.tool, call.arguments) in made:
                made.remove((call.tool, call.arguments))
            elif not await self._make(env, call, number):
                return
        await env.step(Reply(text="\n".join(answer.says) or "Done."))

    async def _make(self, env: Env, call: SolutionCall, number: int) -> bool:
        """The step limit ends the loop, if nothing else does."""
        action, bare, results, wrote = call, set[str](), False, False
        while True:
            known = len(self.history)
            text = (await env.step(action.to_call())).text
            self.seen |= self._facts_in(text)
            below = self.history[known:]
            bare |= self._facts_in("\n".join(exchange.observation.text for exchange in below))
            results |= bool(below)
            wrote |= any(exchange.changes for exchange in below)
            if results and not self._missing(bare, number + 1):
                return True
            waiting = results and (PENDING in text or NOT_YET in text or (action != call and "Error" in text))
            if wrote and not waiting:
                return False
            action = SolutionCall(tool=WAIT.name) if waiting else call

    def _facts_in(self, text: str) -> set[str]:
        return {fact for fact in self.answer.facts() if mentions(text, fact)}

    def _missing(self, bare: set[str], first: int) -> bool:
        return any(fact in bare and fact not in self.seen for fact in self.answer.facts(first))


async def solve(world: World, task: Task, attempt: int, config: RolloutConfig, answer: Answer) -> Episode:
    """The attempt as a faultless agent plays it, under the same seed and limits. A loss here is no agent's fault."""
    patient = _Patient(answer)
    return await Runner(world, patient.watch).rollout(task, attempt, replace(config, agent=patient, models={}))
