"""With no designer model: a search over the ready-made layers, and over starts part-way along the solution."""

from collections.abc import Awaitable, Callable, Sequence

from forkyard.experiment.fairness import Answer
from forkyard.improve.reshape.examples import Example
from forkyard.improve.reshape.records import Candidate, Trial
from forkyard.layers.files import Spec

Try = Callable[[Candidate], Awaitable[Trial]]
Ladder = Sequence[Candidate]  # one idea, from its weakest form to its strongest


def _ladder(*layers: Spec) -> Ladder:
    return [Candidate(layers=(layer,)) for layer in layers]


def _harder() -> list[Ladder]:
    return [
        _ladder(*({"faults": {"rate": rate, "kinds": ["outage", "rate_limit"]}} for rate in (0.15, 0.3, 0.5))),
        _ladder(*({"noise": {"lines": lines, "rate": rate}} for lines, rate in [(1, 0.5), (1, 1), (4, 1)])),
        _ladder(*({"distractors": {"count": count}} for count in (2, 4, 8))),
        _ladder(*({"delay": {"rate": rate}} for rate in (0.25, 0.5, 1))),
        _ladder(*({"confirm": {"rate": rate}} for rate in (0.25, 0.5, 1))),
        _ladder({"reformat": {"style": "json"}}, {"reformat": {"style": "xml"}}),
        _ladder({"conflict": {"where": "query"}}, {"conflict": {"where": "results"}}),
        _ladder({"no_hints": {"examples": False}}, {"no_hints": {}}),
    ]


def _easier(answer: Answer | None, tools: Sequence[str], examples: Sequence[Example]) -> list[Ladder]:
    calls = answer.solution if answer else ()
    last = len(calls) - (not answer or not answer.says)  # after all of them, only something to say may be left
    spare = [name for name in tools if name not in {call.tool for call in answer.calls}] if answer else []
    return [
        [Candidate(start=count) for count in range(1, last + 1)],
        _ladder(*({"examples": list(examples[:count])} for count in range(1, len(examples) + 1))),
        _ladder({"remind": {"of": "query"}}),
        _ladder({"hide": {"tools": spare}}) if 0 < len(spare) < len(tools) else [],
        _ladder({"remind": {"of": "instructions"}}),
        _ladder({"reorder": {}}),
    ]


async def search(
    attempt: Try, bare: Trial, answer: Answer | None, tools: Sequence[str], examples: Sequence[Example]
) -> None:
    """Bisect one ladder after another. `attempt` ends the search by raising."""
    if bare.decision == "too_easy":
        await _harden(attempt, bare)
        return
    base = bare
    for ladder in _easier(answer, tools, examples):
        trials = await _bisect(attempt, base.candidate, ladder, "too_hard")
        if base is not bare and any(trial.decision == "too_easy" for trial in trials):  # it may need no other help
            trials += await _bisect(attempt, bare.candidate, ladder, "too_hard")
        overshot = [trial for trial in trials if trial.decision == "too_easy"]
        if overshot:
            await _harden(attempt, overshot[-1])  # help comes in coarse steps, and hindrance in fine ones
        # Help that does no harm stays, as two kinds may work where neither does alone.
        short = [trial for trial in reversed(trials) if trial.decision == "too_hard"]
        base = max([*short, base], key=lambda trial: trial.rate or 0)


async def _harden(attempt: Try, base: Trial) -> None:
    for ladder in _harder():
        trials = await _bisect(attempt, base.candidate, ladder, "too_easy")
        base = min([base, *(t for t in trials if t.decision == "too_easy")], key=lambda trial: trial.rate or 0)


async def _bisect(attempt: Try, base: Candidate, ladder: Ladder, short: str) -> list[Trial]:
    low, high, trials = 0, len(ladder) - 1, []
    while low <= high:
        middle = (low + high + 1) // 2
        trial = await attempt(base + ladder[middle])
        trials.append(trial)
        low, high = (middle + 1, high) if trial.decision == short else (low, middle - 1)
    return trials
