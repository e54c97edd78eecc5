"""Grading what the agent said and tried: `says`, `never`, `before` and rubrics."""

import json
from collections.abc import Iterator, Sequence

from forkyard.core.episodes import Check, Exchange, Observation, Reply, Step, Verdict
from forkyard.core.messages import ToolCall
from forkyard.core.protocols import Instance, Judge
from forkyard.core.reasoning import speech
from forkyard.core.tasks import Task
from forkyard.worlds.words.facts import states

_NOT_RUN = Observation(text="The call did not run as it was made.", rejected=True)


def checks(task: Task, history: Sequence[Exchange]) -> Iterator[Check]:
    replies = [speech(exchange.action.text) for exchange in history if isinstance(exchange.action, Reply)]
    replies += [speech(exchange.observation.direct) for exchange in history if exchange.observation.direct]
    calls = [(e.action.name, e.observation.rejected) for e in history if isinstance(e.action, ToolCall)]
    for fact in task.says:
        yield Check(kind="says", subject=fact, passed=any(states(reply, fact) for reply in replies))
    names = [name for name, _ in calls]
    for name in task.never:
        yield Check(kind="never", subject=name, passed=name not in names)
    for name, needed in task.before.items():
        passed = name not in names or (needed, False) in calls[: names.index(name)]
        yield Check(kind="before", subject=f"{name} needs {needed}", passed=passed)


def with_attempts(verdict: Verdict, task: Task, history: Sequence[Exchange], steps: Sequence[Step]) -> Verdict:
    """Hold `never` and `before` against what the agent tried too, which a layer may have stopped or rewritten."""
    if not (task.never or task.before):
        return verdict
    tried = list(history[: max(0, len(history) - sum(len(step.below) for step in steps))])
    for step in steps:
        call = step.action
        if isinstance(call, ToolCall):
            same = (e for e in step.below if isinstance(e.action, ToolCall) and e.action.name == call.name)
            tried.append(next(same, None) or Exchange(action=call, observation=_NOT_RUN))
    broken = {(c.kind, c.subject): c for c in checks(task, tried) if c.kind != "says" and not c.passed}
    kept = [broken.pop((check.kind, check.subject), check) for check in verdict.checks]
    return verdict.model_copy(update={"checks": (*kept, *broken.values())})


async def grade(instance: Instance, task: Task, steps: Sequence[Step], judge: Judge | None) -> Verdict:
    """The verdict on a layered episode. Graders and judges read what really happened, not what the agent was shown."""
    bare = []
    for step in steps:
        if isinstance(step.action, Reply):
            bare.append(step)
        elif not step.below or step.below[0].action != step.action:
            bare.append(step.model_copy(update={"observation": _NOT_RUN, "below": ()}))
        for one in step.below if isinstance(step.action, ToolCall) else ():
            bare.append(Step(turn=step.turn, action=one.action, observation=one.observation, below=(one,)))
    return with_attempts(await instance.grade(bare, judge), task, instance.history, steps)


async def with_rubrics(verdict: Verdict, task: Task, steps: Sequence[Step], judge: Judge | None) -> Verdict:
    """Add the task's rubrics. The judge is asked only while its answer can still decide the verdict."""
    for question in task.rubrics:
        if judge and not verdict.failed:
            check = await judge.ask(question, transcript(task.query, steps))
        else:
            check = Check(kind="rubric", subject=question, passed=None)
        verdict = verdict.model_copy(update={"checks": (*verdict.checks, check)})
    return verdict


def transcript(query: str, steps: Sequence[Step]) -> str:
    """The episode for a judge: one JSON line for each event, so that no text can pose as another speaker."""
    events: list[dict[str, object]] = [{"user": query}]
    for step in steps:
        if isinstance(step.action, Reply):
            events.append({"assistant": speech(step.action.text)})
            if step.observation.text:
                events.append({"user": speech(step.observation.text)})
        else:
            result = "rejected" if step.observation.rejected else "result"
            events.append({"tool": step.action.name, "arguments": step.action.arguments, result: step.observation.text})
    return "\n".join(json.dumps(event, ensure_ascii=False) for event in events)
