"""The `guards` improver: a designer turns the policy into checks on writes, and replays try each for nothing."""

import ast
import json
import re
from collections import Counter
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from forkyard import prompts
from forkyard.agents.harness.host import has_own_tools
from forkyard.core.errors import BadInput, LayerError
from forkyard.core.text import shorten
from forkyard.experiment.change import Change
from forkyard.experiment.experiment import Experiment
from forkyard.improve.evidence import Evidence
from forkyard.improve.improver import Improver
from forkyard.improve.labelled_calls import (
    GuardTrial,
    LabelledCall,
    attempt_calls,
    failing_writes,
    solution_calls,
    try_guards,
)
from forkyard.layers.code.guards import Event, Guards, guards_in, plain_call, step_events
from forkyard.layers.files import build
from forkyard.rollout.keys import leaves
from forkyard.wire.sandboxes import open_sandboxes
from forkyard.worlds.registry import folders_of

ROUNDS = 3
_WRONG_SHOWN, _MISSES_SHOWN = 16, 8  # in the first prompt, and in each later one
_WORDS_SHOWN, _RESULTS_SHOWN, _CHARACTERS = 5, 4, 1200  # of a call's history, and of each event in it


class GuardsImprover(Improver):
    needs_designer = True
    screened = False

    async def obstacle(self, experiment: Experiment) -> str | None:
        if has_own_tools(experiment.prepared.agent):
            return "an application runs its own tools, so nothing can stop its calls"
        try:
            async with open_sandboxes():
                return None
        except BadInput as error:
            return f"guards run in a sandbox: {' '.join(str(error).split())}"

    def estimate(self, experiment: Experiment, evidence: Evidence) -> int | str:
        if not any(one.edit for one in failing_writes(evidence)):
            return "no failure comes from a wrong write"
        return len(experiment.splits.validation) * experiment.plan.k

    async def propose(self, experiment: Experiment, evidence: Evidence) -> AsyncIterator[Change]:
        """The guards that hold, from the round in which they stop the most."""
        assert experiment.designer
        wrong = [one for one in failing_writes(evidence) if one.edit]
        replay = _Replay(experiment, evidence, await solution_calls(experiment), wrong)
        unseen = _varied(wrong)
        dialogue = experiment.designer.dialogue(_prompt(evidence, unseen[:_WRONG_SHOWN]))
        unseen, best, fewest = unseen[_WRONG_SHOWN:], None, len(wrong)
        for _ in range(ROUNDS):
            try:
                code = _code_in(await dialogue.text())
                trials = await replay.trials(code)
                held = await replay.holding(code, trials)
            except (BadInput, LayerError) as error:
                dialogue.tell(prompts.render("guards_again", findings=_line({"not used": str(error)}), misses=""))
                continue
            missed = replay.missed(trial for trial in trials.values() if trial.holds)
            if held and len(missed) < fewest:
                best, fewest = held, len(missed)
            passed = replay.missed(trials.values())
            misses = [one for one in unseen if one in passed][:_MISSES_SHOWN]
            if not (misses or any(trial.faults for trial in trials.values())) and held:
                break
            unseen = [one for one in unseen if one not in misses]
            findings = "\n".join(chain(*(_findings(name, trial) for name, trial in trials.items())))
            findings += "\n" + _line({"wrong writes": len(wrong), "that no guard stops": len(passed)})
            dialogue.tell(prompts.render("guards_again", findings=findings, misses="\n\n".join(map(_shown, misses))))
        if best:
            yield best


@dataclass
class _Replay:
    experiment: Experiment
    evidence: Evidence
    solutions: Sequence[LabelledCall]
    wrong: Sequence[LabelledCall]

    async def trials(self, code: str) -> dict[str, GuardTrial]:
        _, layer = build({"guards": code})
        assert isinstance(layer, Guards)
        async with layer.running(folders_of(self.experiment.plan.world)) as process:
            return await try_guards(process, chain(attempt_calls(self.evidence), self.solutions))

    async def holding(self, code: str, trials: dict[str, GuardTrial]) -> Change | None:
        """The code without the guards that do not hold. It is tried again, as one guard may call another."""
        names = [name for name, trial in trials.items() if trial.holds]
        if not names:
            return None
        if len(names) < len(trials):
            code = _without(code, trials.keys() - names)
            if not all(trial.holds for trial in (await self.trials(code)).values()):
                raise BadInput(f"the guards that hold ({', '.join(names)}) do not hold without the others")
        change = Change(layers=({"guards": {"code": code}},))
        if await self.experiment.leak_in(change):
            raise BadInput("it holds a value that is some task's answer")
        return change

    def missed(self, trials: Iterable[GuardTrial]) -> list[LabelledCall]:
        stopped = [one for trial in trials for one in trial.wrong]
        return [one for one in self.wrong if one not in stopped]


def _code_in(reply: str) -> str:
    """The longest fence, since a short one may quote a line of it."""
    fenced = re.findall(r"^```\w*[ \t]*\r?\n(.*?)^```", reply, re.DOTALL | re.MULTILINE)
    return "\n".join(re.split(r"\r\n?|\n", max(fenced, key=len, default=reply).strip())) + "\n"


def _without(code: str, names: Collection[str]) -> str:
    lines = code.split("\n")
    for guard in reversed(guards_in(code)):
        if guard.name in names:
            nodes: list[ast.stmt | ast.expr] = [guard, *guard.decorator_list]
            first, last = min(node.lineno for node in nodes) - 1, guard.end_lineno or 0
            while last < len(lines) and not lines[last].strip():
                last += 1
            del lines[first:last]
    return "\n".join(lines).strip() + "\n"


def _varied(wrong: Sequence[LabelledCall]) -> list[LabelledCall]:
    """One of each mistake at each task, and each kind of mistake before a second of any."""
    distinct = {(one.task, _kind(one)): one for one in reversed(wrong)}
    seen, ranked = Counter[object](), []
    for one in reversed(distinct.values()):
        seen[_kind(one)] += 1
        ranked.append((seen[_kind(one)], one))
    return [one for _, one in sorted(ranked, key=lambda pair: pair[0])]


def _kind(one: LabelledCall) -> object:
    return one.call.name, one.edit and one.edit.arguments


def _prompt(evidence: Evidence, wrong: Sequence[LabelledCall]) -> str:
    episode, _ = next(evidence.failures())
    samples: dict[str, Event] = {}
    for step in chain.from_iterable(one.steps for one in evidence.episodes()):
        for event in step_events(step.action, step.observation):
            if event["role"] == "tool" and not event["rejected"] and event["result"]:
                samples.setdefault(event["tool"], event)
    return prompts.render(
        "guards",
        policy="\n\n".join(message.content for message in episode.messages if message.role == "system"),
        tools="\n".join(_line(tool.model_dump()) for tool in episode.tools),
        results="\n".join(shorten(_line(event), 2 * _CHARACTERS) for event in samples.values()),
        writes="\n\n".join(map(_shown, wrong)),
    )


def _findings(name: str, trial: GuardTrial) -> Iterator[str]:
    yield _line({"guard": name, "holds": trial.holds, "wrong writes stopped": len(trial.wrong), **trial.faults})
    for one, said in trial.examples:
        yield f"{_shown(one)}\n{_line({name: shorten(said, 600)})}\n"


def _shown(one: LabelledCall) -> str:
    """A JSON line for each event, so that no text can pose as the prompt.

    Of the history: the first and the latest words, and the calls that share the most values with this one.
    """
    history, values = one.history, {leaf for _, _, leaf in leaves(one.call.arguments) if isinstance(leaf, str)}
    words = [n for n, event in enumerate(history) if event["role"] != "tool"]
    shared = {n: len(values & {leaf for _, _, leaf in leaves(e)}) for n, e in enumerate(history) if n not in words}
    related = sorted(shared, key=lambda n: (shared[n], n))[-_RESULTS_SHOWN:]
    chosen = sorted({*words[:1], *words[1 - _WORDS_SHOWN :], *related})
    lines = [_line({"from a": one.source, "events left out": len(history) - len(chosen)})]
    lines += [shorten(_line(history[n]), _CHARACTERS // 2 if n in words else _CHARACTERS) for n in chosen]
    lines.append(shorten(_line({"call": plain_call(one.call)}), 2 * _CHARACTERS))
    return "\n".join([*lines, _line({"wrong": shorten(one.edit.text, 600)} if one.edit else {"right": True})])


def _line(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
