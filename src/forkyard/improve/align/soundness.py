"""What a version must pass before any attempt is spent on it, and `--verify`."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass

from forkyard.core.protocols import World
from forkyard.experiment.gate import Secrets
from forkyard.improve.align.experiments import Finding, try_rule
from forkyard.improve.align.records import Verified
from forkyard.improve.align.search import admissible
from forkyard.improve.align.states import State, Trace
from forkyard.layers.interface.forms import SLOT, named, split
from forkyard.layers.interface.layer import Interface
from forkyard.layers.interface.rules import Rejection, Rule, RuleTest
from forkyard.worlds.words.facts import mentions

_PHRASE = 6  # words in a row that count as copied
_FAULTS: dict[Finding, str] = {
    "fails": "the call is still rejected after it",
    "guard": "it is a way around a guard, and breaks the task",
    "astray": "it breaks the task",
}


async def verify(world: World, interface: Interface) -> list[Verified]:
    """Run each rule's experiments again."""
    async with AsyncExitStack() as stack:
        await interface.model_copy().open(stack, ())  # its code must load
    results = (
        [Verified(rule="The list of commands", fault=await _unlisted(world, interface))] if interface.forms else []
    )
    for rule in interface.rules:
        outcomes = [(test.task, await _repeat(world, rule, test)) for test in rule.evidence]
        faults = [f"in {task}, {fault}" for task, fault in outcomes if fault]
        fault = next(iter(faults), None) if rule.evidence else "it has no experiment"
        results.append(Verified(rule=rule.model_copy(update={"says": None}).statement, fault=fault))
    return results


async def _unlisted(world: World, interface: Interface) -> str | None:
    for task in world.tasks[:3]:
        async with world.open(task, 0) as instance:
            for form, _ in map(split, await admissible(instance) or ()):
                if form not in interface.forms:
                    return f"in {task.id}, the game lists {named(form)}"
    return None


async def _repeat(world: World, rule: Rule, experiment: RuleTest) -> str | None:
    task = next((task for task in world.tasks if task.id == experiment.task), None)
    if task is None:
        return "the task is gone"
    async with world.open(task, experiment.seed) as instance:
        others = {tool.name for tool in instance.briefing.tools} - {form.tool for form in (rule.call, *rule.repair)}
        stray = sorted(tool for tool in others if mentions(f"{rule.says or ''} {rule.hint or ''}", tool))
        if stray:
            return f"its words name {stray[0]}, which its experiment does not use"
        accepted = []
        for call in experiment.after:
            seen = await instance.step(call.to_call())
            if seen.rejected:
                return f"an earlier call of {call.tool} is now rejected"
            accepted.append((call, seen.text))
        seen = await instance.step(experiment.call.to_call())
        if not seen.rejected:
            return "the call needs no repair"
        query = instance.briefing.query
        rejection = rule.read(Rejection(query, accepted, experiment.call, seen.text))
        if not rule.fits(rejection):
            return "its cases do not fit the rejection"
        return _FAULTS.get(await try_rule(instance, State(Trace(task, experiment.seed, query, ()), 0, rejection), rule))


@dataclass
class SoundnessCheck:
    world: World
    secrets: Secrets

    async def fault(self, interface: Interface, traces: Sequence[Trace]) -> str | None:
        """Why the version is rejected, if it is."""
        own = [text for rule in interface.rules for text in (rule.says, rule.hint) if text] + [interface.code]
        told = "\n".join([*own, *(named(form) for rule in interface.rules for form in rule.repair)])
        leak = self.secrets.in_text(told)
        if leak:
            return leak
        about = {form.tool for rule in interface.rules for form in (rule.call, *rule.repair)}
        for tool in sorted({tool for task in self.world.tasks for tool in task.never} - about):
            if mentions("\n".join(own), tool):
                return f"it names {tool}, which a task forbids"
        copied = _copied(own, traces)
        if copied:
            return f"it turns the environment's text into an instruction: {copied!r}"
        return next(
            (f"{one.rule} does not hold: {one.fault}" for one in await verify(self.world, interface) if one.fault), None
        )


def _copied(own: Sequence[str], traces: Sequence[Trace]) -> str | None:
    """The code may quote a result to match it, so only the rules' words are compared."""

    def phrases(text: str) -> set[str]:
        words = SLOT.sub("", text).casefold().split()
        return {" ".join(words[start : start + _PHRASE]) for start in range(len(words) - _PHRASE + 1)}

    ours = set[str]().union(*map(phrases, own[:-1]))
    results = {exchange.observation.text for trace in traces for exchange in trace.exchanges} if ours else ()
    return min((phrase for text in results for phrase in ours & phrases(text)), default=None)
