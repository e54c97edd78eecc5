"""The `instructions` improver: a designer edits the prompt and the tools' descriptions, from the repairs."""

import json
from collections.abc import AsyncIterator, Iterator, Sequence

from pydantic import Field

from forkyard import prompts
from forkyard.core.episodes import Action, Episode, Reply
from forkyard.core.records import Record
from forkyard.core.text import shorten
from forkyard.experiment.change import Change
from forkyard.experiment.designer import Unreadable
from forkyard.experiment.experiment import Experiment
from forkyard.improve.evidence import Evidence
from forkyard.improve.improver import Improver
from forkyard.improve.probes import Probe
from forkyard.improve.screening import RIGHT, Screened
from forkyard.improve.trajectories import failures_by_cause
from forkyard.layers.files import checked
from forkyard.layers.rewrite import Replacement

ROUNDS, PER_ROUND = 3, 2
_MISSES_SHOWN = 6


class _Edits(Record):
    replace: tuple[Replacement, ...] = ()
    append: str = ""
    descriptions: dict[str, str] = {}


class _Candidates(Record):
    candidates: list[_Edits] = Field(min_length=1)


class InstructionsImprover(Improver):
    """Each round is screened, and the designer hears what the agent then did at the steps that decide."""

    needs_designer = True

    def estimate(self, experiment: Experiment, evidence: Evidence) -> int | str:
        return 2 * len(experiment.splits.validation) * experiment.plan.k + ROUNDS * len(evidence.screen.probes)

    async def propose(self, experiment: Experiment, evidence: Evidence) -> AsyncIterator[Change]:
        assert experiment.designer
        episode, _ = next(evidence.failures())
        instructions = "\n\n".join(message.content for message in episode.messages if message.role == "system")
        prompt = prompts.render(
            "instructions",
            model=experiment.plan.model.name if experiment.plan.model else "unknown",
            instructions=instructions,
            tools="\n".join(json.dumps(tool.model_dump(), ensure_ascii=False) for tool in episode.tools),
            causes=failures_by_cause(evidence),
            most=str(PER_ROUND),
        )
        dialogue, best = experiment.designer.dialogue(prompt), 0.0
        for number in range(ROUNDS):
            try:
                answer = await dialogue.answer(_Candidates)
            except Unreadable as error:
                dialogue.tell(prompts.render("designer_again", fault=str(error)))
                continue
            findings, earlier, is_settled = list[dict[str, object]](), best, False
            for edits in answer.candidates[:PER_ROUND]:
                change = Change(layers=(checked({"rewrite": edits.model_dump()}),))
                fault = next(_misfits(edits, instructions, episode), None)
                if not fault:
                    yield change
                    fault = await experiment.leak_in(change) and "it holds a value that is some task's answer"
                if fault:
                    findings.append({"refused": fault})
                    continue
                screened = await evidence.screen(change)
                findings.append(_finding(screened, evidence.screen.probes))
                best = max(best, screened.gain or 0)
                is_settled |= not screened.broken and all(result.score in (RIGHT, None) for result in screened.results)
            if is_settled or (number and 0 < best <= earlier):
                return
            told = "\n".join(json.dumps(finding, ensure_ascii=False) for finding in findings)
            dialogue.tell(prompts.render("instructions_again", findings=told))


def _misfits(edits: _Edits, instructions: str, episode: Episode) -> Iterator[str]:
    names = {tool.name for tool in episode.tools}
    names |= {f"{tool.name}.{name}" for tool in episode.tools for name in tool.parameters.get("properties", ())}
    yield from (f"the instructions do not have {shorten(r.old)!r}" for r in edits.replace if r.old not in instructions)
    yield from (f"there is no tool or parameter {shorten(name)!r}" for name in edits.descriptions if name not in names)
    if edits == _Edits():
        yield "it changes nothing"


def _finding(screened: Screened, probes: Sequence[Probe]) -> dict[str, object]:
    if screened.broken:
        return {"refused": screened.broken}
    scored = [(p, result) for p, result in zip(probes, screened.results, strict=True) if result.score is not None]
    misses = [
        {
            "request": shorten(probe.task.query, 300),
            "step": probe.turn,
            "the agent now": [_spelt(action) for action in result.actions],
            "calls that pass from there": [_spelt(call) for call in probe.rest[:3]],
        }
        for probe, result in sorted(scored, key=lambda pair: pair[1].score or 0)
        if result.score != RIGHT
    ]
    right = f"{len(scored) - len(misses)} of {len(scored)}"
    return {"gain": round(screened.gain or 0, 2), "right": right, "others": misses[:_MISSES_SHOWN]}


def _spelt(action: Action) -> str:
    if isinstance(action, Reply):
        return f"says {shorten(action.text, 300)}"
    return f"calls {action.name} {shorten(action.to_chat()['function']['arguments'], 400)}"
