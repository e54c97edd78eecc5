"""A designer model words the confirmed rules and writes the rewriting code. It sees its errors, and its own output."""

import json
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import Any

from pydantic import ValidationError

from forkyard import prompts
from forkyard.core.errors import ContextOverflow, LayerError
from forkyard.core.records import Record, explain
from forkyard.core.text import shorten
from forkyard.experiment.designer import Designer
from forkyard.improve.align.soundness import SoundnessCheck
from forkyard.improve.align.states import Trace
from forkyard.layers.interface.forms import quoted, slots
from forkyard.layers.interface.layer import Interface

_TURNS, _TRACES, _SHOWN = 6, 20, 12


class _Wording(Record):
    rule: int
    says: str | None = None
    hint: str | None = None


class _Reply(Record):
    rules: tuple[_Wording, ...] = ()
    code: str = ""
    done: bool = False


async def optimise(
    designer: Designer, base: Interface, check: SoundnessCheck, traces: Sequence[Trace], hidden: Sequence[str]
) -> Interface | None:
    """The version that it has seen at work and called done. None if there is none."""
    rules = (
        json.dumps(
            {"rule": n, "says": rule.statement, "hint": rule.hint or "Call {steps}.", "values": slots(rule.call)}
        )
        for n, rule in enumerate(base.rules)
    )
    prompt = prompts.render("align_optimizer", rules="\n".join(rules), samples=await _samples(base, traces, hidden))
    dialogue = designer.dialogue(f"{prompt}\n\nThe code so far:\n{base.code}" if base.code else prompt)
    sound = None
    for _ in range(_TURNS):
        try:
            reply = await dialogue.answer(_Reply)
            if reply.done:
                return sound
            sound, version = None, _worded(base, reply)
            fault = await check.fault(version, traces)
            if fault:
                raise ValueError(fault)
            dialogue.tell(prompts.render("align_optimizer_again", samples=await _samples(version, traces, hidden)))
            sound = version
        except ContextOverflow:
            break
        except (ValueError, LayerError) as error:
            cause = explain(error) if isinstance(error, ValidationError) else error
            dialogue.tell(f"Rejected: {cause}\n\nSend a whole new version.")
    return None


def _worded(base: Interface, reply: _Reply) -> Interface:
    rules = [rule.model_dump() for rule in base.rules]
    for wording in reply.rules:
        if not 0 <= wording.rule < len(rules):
            raise ValueError(f"there is no rule {wording.rule}, and only an experiment can add one")
        rules[wording.rule] |= wording.model_dump(exclude={"rule"})
    return Interface.model_validate(base.model_dump() | {"rules": rules, "code": reply.code})


async def _samples(interface: Interface, traces: Sequence[Trace], hidden: Sequence[str]) -> str:
    """What the agent would read at recorded steps: one of each tool, rejected ones first."""
    found: dict[tuple[bool, str], str] = {}
    async with AsyncExitStack() as stack:
        own = interface.model_copy()
        await own.open(stack, hidden)
        for trace in traces[:_TRACES]:
            state: dict[str, Any] = {}
            for call, seen in trace.calls():
                text = await own.reword(trace.query, call, seen.text, seen.rejected, state)
                line = {"call": quoted(call), "world": shorten(seen.text, 300), "agent reads": shorten(text, 500)}
                found.setdefault((not seen.rejected, quoted(call).split()[0].partition("(")[0]), json.dumps(line))
    stated = json.dumps({"before the task": interface.stated})
    return "\n".join([stated, *(found[key] for key in sorted(found)[:_SHOWN])])
