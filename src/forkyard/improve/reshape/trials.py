"""Judging one candidate: first whether it is fair, which costs no model call, then whether it lands in the band.

A candidate is played until its rate is 80% likely to be in the band, or 85% likely to be on one side of it.
"""

from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from itertools import count

from forkyard.agents.builtin import IdleAgent
from forkyard.core.episodes import Episode, Reply, Step
from forkyard.core.errors import AttemptError, BadInput
from forkyard.core.messages import Message, ToolCall
from forkyard.core.protocols import Agent, Env, Model
from forkyard.core.records import digest
from forkyard.core.tasks import Task
from forkyard.experiment.change import Change
from forkyard.experiment.experiment import Experiment
from forkyard.experiment.fairness import Answer, solve
from forkyard.experiment.run import Run
from forkyard.improve.reshape.records import Aim, Candidate, Decision, Trial
from forkyard.layers.files import checked
from forkyard.rollout.runner import Runner

BATCH = 8
_UNCHECKABLE = (
    "user",
    "skills",
    "interface",
)  # what they say comes from a model, so no solution can show them to be fair


class Rejected(Exception):
    """The candidate is at fault. The message goes back to the designer."""


class _Careless:
    """Calls every tool with no arguments. A rule that mends calls would pass for it."""

    resumable = False

    async def run(self, env: Env, model: Model, prefix: Sequence[Message]) -> None:
        for name in [*(tool.name for tool in env.briefing.tools), "help"] * 2:
            await env.step(ToolCall(name=name))
        await env.step(Reply(text=""))


def decide(passed: int, failed: int, aim: Aim) -> Decision | None:
    """The sequential test, on the Jeffreys posterior. None asks for another batch."""
    from scipy.special import betainc

    below, up_to = betainc(passed + 0.5, failed + 0.5, [aim.low, aim.high])
    last, rate = passed + failed >= aim.attempts, passed / (passed + failed)
    if up_to - below >= 0.8 or (last and aim.low <= rate <= aim.high):
        return "accepted"
    if max(below, 1 - up_to) >= 0.85 or last:
        return "too_hard" if below > 1 - up_to else "too_easy"
    return None


async def judge(
    experiment: Experiment, task: Task, candidate: Candidate, answer: Answer | None, aim: Aim
) -> tuple[Trial, list[Episode]]:
    """The trial and its episodes. An error that is not the candidate's is raised, and decides nothing."""
    async with AsyncExitStack() as stack:
        try:
            candidate = _on_paper(candidate, answer)
            name = f"trials/{digest([task.id, candidate.model_dump()])}"
            id = f"{task.id}@{candidate.start}" if candidate.start else task.id
            run = await stack.enter_async_context(experiment.open_run(name, Change(layers=candidate.layers), [id]))
        except (BadInput, Rejected) as error:
            if candidate == Candidate():
                raise
            return Trial(candidate=candidate, decision="rejected", reason=str(error)), []
        if answer:
            answer = replace(answer, calls=candidate.solution or (answer.solution if candidate.start else answer.calls))
        band_test = _BandTest(run, run.tasks[0], candidate, answer)
        try:
            decision, reason, confirmed = await band_test.test(aim)
        except Rejected as error:
            decision, reason, confirmed = "rejected", str(error), None
    passed = sum(episode.outcome == "pass" for episode in band_test.episodes)
    failed = len(band_test.episodes) - passed
    trial = Trial(
        candidate=candidate,
        decision=decision,
        reason=reason,
        passed=passed,
        failed=failed,
        confirmed=confirmed,
        run=name,
    )
    return trial, band_test.episodes


def _on_paper(candidate: Candidate, answer: Answer | None) -> Candidate:
    layers = tuple(map(checked, candidate.layers))
    for name, settings in (item for layer in layers for item in layer.items()):
        if name in _UNCHECKABLE or "tasks" in settings:
            raise Rejected(f"{name if name in _UNCHECKABLE else 'tasks'} cannot be used here")
        secret = answer.in_text(settings) if answer and name != "setup" else None
        if secret:
            raise Rejected(f"the answer leaks: {name} holds {secret!r}, which the agent has to find out")
        if answer and name == "examples" and answer.overlaps(settings):
            raise Rejected("the answer leaks: an example has an argument of the task's own solution")
    return candidate.model_copy(update={"layers": layers})


@dataclass
class _BandTest:
    run: Run
    task: Task
    candidate: Candidate
    answer: Answer | None
    episodes: list[Episode] = field(default_factory=list)
    attempts: Iterator[int] = field(default_factory=count)
    unavoidable: int = 0

    @property
    def _coded(self) -> bool:
        return any("rules" in layer for layer in self.candidate.layers)

    async def test(self, aim: Aim) -> tuple[Decision, str, float | None]:
        await self._must_fail(IdleAgent(), "an idle agent passes")
        if self._coded:
            await self._must_fail(_Careless(), "an agent that calls tools at random passes")
        passed, decision = 0, None
        while decision is None:
            passed += await self._play(BATCH)
            decision = decide(passed, len(self.episodes) - passed, aim)
        if decision != "accepted":
            return decision, "", None
        rate = await self._play(aim.attempts) / aim.attempts
        if aim.low <= rate <= aim.high:
            return "accepted", "", rate
        return "too_hard" if rate < aim.low else "too_easy", "the confirming run missed the band", rate

    async def _must_fail(self, agent: Agent, fault: str) -> None:
        config = replace(self.run.config, agent=agent, models={}, max_steps=1000)
        verdict = self._sound(await Runner(self.run.world).rollout(self.task, 0, config)).verdict
        if verdict and verdict.passed:
            raise Rejected(fault)

    async def _play(self, number: int) -> int:
        """How many pass, of that many more attempts that could be won."""
        attempts, store = [await self._winnable() for _ in range(number)], self.run.store
        store.grow(attempts[-1] + 1)
        stored = store.outcomes(self.task.id)
        await self.run.play((self.task, attempt) for attempt in attempts if stored.get(attempt, "error") == "error")
        played = [self._sound(store.get(self.task.id, attempt)) for attempt in attempts]
        self.episodes += played
        return sum(episode.outcome == "pass" for episode in played)

    async def _winnable(self) -> int:
        """An attempt whose faults fall so that the solution loses is left out. More than a tenth is too many."""
        while True:
            attempt = next(self.attempts)
            if self.answer is None:
                return attempt
            answer = replace(self.answer, calls=self.answer.calls[self.candidate.start :])
            solved = self._sound(await solve(self.run.world, self.task, attempt, self.run.config, answer))
            if solved.verdict is None or not solved.verdict.failed:
                return attempt
            self.unavoidable += 1
            if self.unavoidable > max(1, (attempt + 1) / 10):
                last = solved.steps[-1].observation.text[:200] if solved.steps else "a briefing that lacks a fact"
                cause = f"{solved.verdict.reason}, after {last!r}"
                raise Rejected(f"the solution fails, so no agent could avoid the loss: {cause}")

    def _sound(self, episode: Episode) -> Episode:
        if episode.error:
            raise (Rejected if episode.error.by_layer else AttemptError)(episode.error.message)
        if self._coded and any(map(_writes_unasked, episode.steps)):
            raise Rejected("a rule does the agent's work: it changes rows with a tool that the agent did not call")
        secret = next(self.answer.shown_early(episode), None) if self._coded and self.answer else None
        if secret:
            raise Rejected(f"the answer leaks: the agent is shown {secret!r} before the world gives it")
        return episode


def _writes_unasked(step: Step) -> bool:
    called = step.action.name if isinstance(step.action, ToolCall) else None
    writes = [exchange.action for exchange in step.below if exchange.changes]
    return any(isinstance(action, ToolCall) and action.name != called for action in writes)
