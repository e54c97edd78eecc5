"""From repairs that worked once to rules: the cases in which each holds, confirmed on states from other tasks."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from forkyard.core.protocols import Instance, World
from forkyard.core.tasks import SolutionCall as Call
from forkyard.improve.align.experiments import Finding, try_rule
from forkyard.improve.align.search import RepairSearch, admissible
from forkyard.improve.align.states import State, Trace, by_kind, visit
from forkyard.layers.interface.forms import all_numbered, command_of, named, split
from forkyard.layers.interface.rules import ANSWER, Case, Rule
from forkyard.rollout.schedule import each

_KINDS, _SEARCHED, _TRIED, _CONDITIONS, _EVIDENCE = 40, 24, 200, 4, 3


@dataclass
class Analysis:
    rules: list[Rule] = field(default_factory=list)
    guards: list[str] = field(default_factory=list)  # repairs that were dropped as a way round one


async def analyse(
    world: World, traces: Sequence[Trace], states: Sequence[State], budget: int, proposed: Sequence[Rule] = ()
) -> Analysis:
    """`budget` is the forks for each state that is searched."""
    kinds, result, repairs = by_kind(states, _TRIED)[:_KINDS], Analysis(), dict[State, Rule]()
    accepted = [call for trace in sorted(traces, key=lambda t: not t.passed) for call in trace.accepted_calls()]
    known = list({repr(split(call)[0]): call for call in reversed(accepted)}.values())  # the first of each form

    async def search(state: State, instance: Instance) -> None:
        searching = RepairSearch(instance, state, known, budget)
        rule = await searching.run()
        if rule:
            repairs[state] = rule
        result.guards += [", then ".join(named(split(call)[0]) for call in calls) for calls in searching.guards]

    await visit(world, (state for kind in kinds for state in kind[:_SEARCHED]), search)
    found = [*proposed, *(repairs[state] for kind in kinds for state in kind if state in repairs)]
    candidates = list({repr(rule): rule for rule in found}.values())
    findings = defaultdict[int, dict[State, Finding]](dict)

    async def test(state: State, instance: Instance) -> None:
        for number, rule in enumerate(candidates):
            if rule.call == state.rejection.form:
                findings[number][state] = await try_rule(instance, state, rule)

    forms = [rule.call for rule in candidates]
    # An attempt that passed may have done so by respecting a guard.
    kinds += by_kind((state for trace in traces if trace.passed for state in trace.states()), _TRIED)
    await visit(world, (state for kind in kinds if kind[0].rejection.form in forms for state in kind), test)
    # The episodes were visited side by side, so the findings are put back in an order that repeats.
    order = [state for kind in kinds for state in kind]
    rules = (
        _confirmed(rule, {state: findings[number][state] for state in order if state in findings[number]})
        for number, rule in enumerate(candidates)
    )
    for rule in sorted(filter(None, rules), key=lambda rule: (-rule.held, len(rule.repair))):
        same = [kept for kept in result.rules if kept.call == rule.call]
        rival = rule.instead and any(kept.instead not in (None, rule.instead) for kept in same)  # it meant one thing
        if not rival and any(rule.fits(s.rejection) and not any(k.fits(s.rejection) for k in same) for s in states):
            result.rules.append(rule)
    result.guards = sorted(set(result.guards))
    return result


def _confirmed(rule: Rule, findings: Mapping[State, Finding]) -> Rule | None:
    """Cases are fitted on two thirds of the tasks, and kept if they hold without exception on the rest."""
    states = sorted((s for s in findings if findings[s] != "astray"), key=lambda s: (s.task.id, s.trace.seed, s.index))
    good, bad = ([s for s in states if (findings[s] == "holds") == held] for held in (True, False))
    others = set(list(dict.fromkeys(state.task.id for state in (*good, *bad)))[1::3])
    left, against = ([s.rejection.facts for s in side if s.task.id not in others] for side in (good, bad))
    cases = []
    while left:
        case = _grow(left, against)
        left = [facts for facts in left if not case.fits(facts)]
        confirmed = any(case.fits(state.rejection.facts) for state in good if state.task.id in others)
        if confirmed and not any(case.fits(state.rejection.facts) for state in bad):
            cases.append(case)
    held = [state for state in good if any(case.fits(state.rejection.facts) for case in cases)]
    if not held:
        return None
    shortest = {state.task.id: state for state in sorted(held, key=lambda state: -len(state.rejection.accepted))}
    evidence = sorted((state.experiment for state in shortest.values()), key=lambda one: len(one.after))[:_EVIDENCE]
    return rule.model_copy(update={"cases": tuple(cases), "held": len(held), "evidence": tuple(evidence)})


def _grow(good: Sequence[frozenset[str]], bad: Sequence[frozenset[str]]) -> Case:
    """Add the condition with the best FOIL gain until no counter-example is left. It starts from the world's answer."""
    case = Case(when=tuple(fact for fact in sorted(good[0]) if fact.startswith(ANSWER)))
    for _ in range(_CONDITIONS):
        good, bad = ([facts for facts in side if case.fits(facts)] for side in (good, bad))
        if not bad:
            break
        purity, options = len(good) / (len(good) + len(bad)), []
        for fact in sorted(frozenset().union(*good, *bad)):
            for wanted in (True, False):
                kept, wrong = (sum((fact in facts) == wanted for facts in side) for side in (good, bad))
                if kept:
                    options.append((kept * math.log(kept / (kept + wrong) / purity), wanted, fact))
        _, wanted, fact = max(options)
        case = (
            Case(when=(*case.when, fact), unless=case.unless)
            if wanted
            else Case(when=case.when, unless=(*case.unless, fact))
        )
    return case


async def grammar_of(world: World, traces: Sequence[Trace]) -> dict[str, Any]:
    """An interface's `forms` and `numbered`, if the game lists its commands and accepts no other form."""
    listed, closed, numbered = dict[str, Call](), True, True

    async def walk(trace: Trace) -> None:
        nonlocal closed, numbered
        async with world.open(trace.task, trace.seed) as instance:
            for call in trace.accepted_calls():
                closed = closed and command_of(call) is not None
                if not closed:
                    return
                offered = [split(one) for one in await admissible(instance) or ()]
                listed.update((named(form), form) for form, _ in offered)
                numbered &= all(all_numbered(values) for _, values in [*offered, split(call)])
                closed &= named(split(call)[0]) in listed
                await instance.step(call.to_call())

    await each(sorted(traces, key=lambda trace: trace.task.id), walk, 1)  # each sees what those before listed
    return {"forms": tuple(listed[name] for name in sorted(listed)), "numbered": numbered} if closed and listed else {}
