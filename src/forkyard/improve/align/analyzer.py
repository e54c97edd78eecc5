"""A designer model's hypotheses. Only those that an experiment bears out go on to be tried on other tasks."""

import json
from collections.abc import Sequence

from pydantic import Field

from forkyard import prompts
from forkyard.core.errors import ContextOverflow
from forkyard.core.messages import ToolSpec
from forkyard.core.protocols import Instance, World
from forkyard.core.records import Record
from forkyard.core.tasks import SolutionCall as Call
from forkyard.core.text import shorten
from forkyard.experiment.designer import Designer, Unreadable
from forkyard.improve.align.experiments import try_calls
from forkyard.improve.align.search import generalise
from forkyard.improve.align.states import State, by_kind, visit
from forkyard.layers.interface.rules import Rule

_KINDS, _EACH, _TURNS = 8, 2, 6


class _Hypothesis(Record):
    case: int
    why: str = ""
    first: tuple[Call, ...] = Field(default=(), max_length=10)
    instead: Call | None = None


class _Reply(Record):
    experiments: tuple[_Hypothesis, ...] = Field(max_length=20)


async def hypothesise(
    designer: Designer, world: World, states: Sequence[State], tools: Sequence[ToolSpec]
) -> list[Rule]:
    cases, rules = [state for kind in by_kind(states, _EACH)[:_KINDS] for state in kind], list[Rule]()
    listed = "\n".join(json.dumps({"case": n} | _shown(state), ensure_ascii=False) for n, state in enumerate(cases))
    prompt = prompts.render("align_analyzer", tools="\n".join(t.model_dump_json() for t in tools), cases=listed)
    dialogue = designer.dialogue(prompt)
    for _ in range(_TURNS if cases else 0):
        try:
            experiments = (await dialogue.answer(_Reply)).experiments
        except ContextOverflow:
            break
        except Unreadable as error:
            results = str(error)
        else:
            if not experiments:
                break
            results = "\n".join([await _run(world, cases, one, rules) for one in experiments])
        dialogue.tell(prompts.render("align_analyzer_again", results=results))
    return rules


def _shown(state: State) -> dict[str, object]:
    rejection = state.rejection
    earlier = [call.model_dump() | {"result": shorten(text, 300)} for call, text in rejection.accepted[-8:]]
    rejected = rejection.call.model_dump() | {"result": shorten(rejection.answer, 300)}
    return {"user says": shorten(rejection.query, 1000), "accepted before": earlier, "rejected": rejected}


async def _run(world: World, cases: Sequence[State], hypothesis: _Hypothesis, rules: list[Rule]) -> str:
    if not 0 <= hypothesis.case < len(cases):
        return json.dumps({"case": hypothesis.case, "finding": "there is no such case"})
    outcome: dict[str, object] = {"case": hypothesis.case}

    async def experiment(state: State, instance: Instance) -> None:
        calls = [*hypothesis.first, hypothesis.instead or state.rejection.call]
        finding = await try_calls(instance, state, calls)
        async with instance.fork() as fork:
            results = [shorten((await fork.step(call.to_call())).text, 300) for call in calls]
        words = {"holds": "confirmed", "fails": "refuted"}.get(finding, "it breaks the task, so it is no hidden rule")
        outcome.update(finding=words, results=results)
        if finding == "holds" and calls != [state.rejection.call]:
            rules.append(generalise(state.rejection, hypothesis.first, calls[-1]))

    await visit(world, [cases[hypothesis.case]], experiment)
    return json.dumps(outcome, ensure_ascii=False)
