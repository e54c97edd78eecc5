"""Guessing the tokens of an attempt that no model has played, from the task's prompts and its solution."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from forkyard import prompts
from forkyard.core.episodes import Episode, Role
from forkyard.core.messages import ToolCall, Usage
from forkyard.core.tasks import Task
from forkyard.rollout.manifest import Plan

# Characters for a token.
_PROSE, _DATA = 4.4, 2.8
# Tokens.
_CALL, _RESULT, _REPLY, _ANSWER, _VERDICT = 30, 250, 70, 30, 60
_LEAST_CACHED = 1024
_REQUESTS_FOR_A_REPLY = {"self-consistency": 3, "self-refine": 2}


@dataclass(frozen=True)
class Habits:
    """How a model is taken to play."""

    repeats: int  # of each of the solution's calls
    look_ups: int  # further calls
    exchanges: int  # with the simulated user
    thinking: int  # tokens for each reply
    cached: bool  # whether each prompt's start is read from the provider's cache


THRIFTY = Habits(repeats=1, look_ups=0, exchanges=3, thinking=0, cached=True)
LAVISH = Habits(repeats=2, look_ups=4, exchanges=8, thinking=300, cached=False)


def guess_usage(plan: Plan, task: Task, solved: Episode, habits: Habits) -> dict[Role, list[Usage]]:
    """Each role's requests. `solved` is the task as the `solution` agent played it."""
    turns = _turns(task, solved, habits)[: plan.max_steps]
    briefing = solved.messages[: len(solved.messages) - (2 * len(solved.steps) - 1)]
    opening = sum(len(message.content) for message in briefing) / _PROSE
    opening += sum(len(json.dumps(tool.model_dump())) for tool in solved.tools) / _PROSE

    def thinking(role: Role) -> int:
        return 0 if plan.models[role].thinking == "off" else habits.thinking

    requests: dict[Role, list[Usage]] = {}
    if "agent" in plan.models:
        samples = _REQUESTS_FOR_A_REPLY.get(plan.agent, 1)
        requests["agent"] = _conversation(opening, turns, thinking("agent"), habits.cached) * samples
    if "user" in plan.models and task.user:
        situation = len(prompts.source("user") + prompts.source("user_ends") + task.user + task.query) / _PROSE
        said = [(_ANSWER, _REPLY)] * habits.exchanges
        requests["user"] = _conversation(situation + _REPLY, said, thinking("user"), habits.cached)
    if "judge" in plan.models and task.needs_judge:
        record = len(prompts.source("judge") + task.query) / _PROSE + sum(map(sum, turns))
        requests["judge"] = [Usage(input=round(record), output=_VERDICT + thinking("judge"))] * len(task.rubrics)
    return requests


def _turns(task: Task, solved: Episode, habits: Habits) -> list[tuple[float, float]]:
    """The tokens of each of the agent's replies, and of what answers it."""
    calls = [
        (len(step.action.to_chat()["function"]["arguments"]) / _DATA + 10, len(step.observation.text) / _DATA)
        for step in solved.steps
        if isinstance(step.action, ToolCall)
    ]
    usual_result = fmean(result for _, result in calls) if calls else _RESULT
    calls = [(_CALL, usual_result)] * habits.look_ups + calls * habits.repeats
    talk = [(_REPLY, _ANSWER)] * (habits.exchanges if task.user else 1)
    # The talk is spread evenly among the calls, and has the last word.
    placed = [((number + 0.5) / len(calls), turn) for number, turn in enumerate(calls)]
    placed += [((number + 1) / len(talk), turn) for number, turn in enumerate(talk)]
    return [turn for _, turn in sorted(placed)]


def _conversation(opening: float, turns: Sequence[tuple[float, float]], thinking: int, cached: bool) -> list[Usage]:
    """Every request repeats all that came before it."""
    requests = []
    prompt, known = opening, opening  # other attempts have put the opening in the cache
    for reply, answer in turns:
        read = round(known) if cached and known >= _LEAST_CACHED else 0
        requests.append(Usage(input=round(prompt), output=round(reply) + thinking, cached=read))
        prompt, known = prompt + reply + answer, prompt
    return requests
