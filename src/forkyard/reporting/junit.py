"""Results as JUnit XML, for a CI system's test view."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from forkyard.reporting.blocks import count, printable, share, shifted
from forkyard.reporting.comparing import findings, verdict
from forkyard.scores.comparison import Comparison
from forkyard.scores.reliability import Report


class JunitCase(NamedTuple):
    name: str
    status: Literal["failure", "error", "skipped"] | None
    message: str = ""
    notes: Sequence[str] = ()


def report(result: Report) -> str:
    """A case for each task, which passes only if every attempt did."""
    notes = defaultdict(list, {task.id: [f"a known cheat passes: {c}" for c in task.cheats] for task in result.tasks})
    for retry in result.retries:
        notes[retry.task].append(f"attempt {retry.attempt} was retried: {retry.cause}")
    for one in result.diverged:
        notes[one.task].append(f"attempt {one.attempt} was graded on a replay that diverged")
    for cause in result.causes:
        for id, attempts in cause.by_task.items():
            notes[id].append(f"cause in {count(attempts, 'attempt')}: {cause.title}")
    for suspect in result.suspects:
        notes[suspect.task].append(f"the task may be at fault, as {suspect.reason}")
    cases = []
    for task in result.tasks:
        if task.failed:
            case = JunitCase(task.id, "failure", f"{task.passed} of {task.planned} attempts passed. {task.reason}")
        else:
            case = JunitCase(task.id, None if task.always else "error", task.error or "not every attempt was played")
        cases.append(case._replace(notes=notes[task.id]))
    return _document({result.run: cases})


def comparison(result: Comparison) -> str:
    """A case for the whole and one for each task, which fails if a reason for the regression names it."""
    suites = {}
    for pairing in result.comparisons:
        whole = " ".join([*findings(pairing), f"pass@1 {shifted(pairing)}."])
        causes = defaultdict(list, {t.id: [f"fell from {t.before:.0%} to {t.after:.0%}"] for t in pairing.worse})
        for reason in pairing.reasons:
            for id in reason.tasks:
                causes[id].append(reason.message)
        cases = {id: JunitCase(id, None) for id in (*(t.id for t in (*pairing.worse, *pairing.better)), *pairing.same)}
        cases |= {id: JunitCase(id, "skipped", "attempts lack a verdict") for id in pairing.undecided}
        cases |= {id: JunitCase(id, "skipped", "edited, or not graded in both runs") for id in pairing.left_out}
        cases |= {
            id: JunitCase(id, "failure", "; ".join(causes[id])) for reason in pairing.reasons for id in reason.tasks
        }
        first = JunitCase(
            "pass@1",
            "failure" if pairing.regression else None if pairing.complete else "error",
            whole,
            [verdict(pairing), *(f"{c.title}: {share(c.before)}, then {share(c.after)}" for c in pairing.causes)],
        )
        suites[pairing.run] = [first, *cases.values()]
    return _document(suites)


def _document(suites: Mapping[str, Sequence[JunitCase]]) -> str:
    root = ElementTree.Element("testsuites", _totals([case for cases in suites.values() for case in cases]))
    for name, cases in suites.items():
        suite = ElementTree.SubElement(root, "testsuite", _totals(cases), name=printable(name))
        for case in cases:
            element = ElementTree.SubElement(suite, "testcase", classname=printable(name), name=printable(case.name))
            if case.status:
                ElementTree.SubElement(element, case.status, message=printable(case.message))
            if case.notes:
                ElementTree.SubElement(element, "system-out").text = printable("\n".join(case.notes))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _totals(cases: Sequence[JunitCase]) -> dict[str, str]:
    statuses = [case.status for case in cases]
    counts = {
        "failures": statuses.count("failure"),
        "errors": statuses.count("error"),
        "skipped": statuses.count("skipped"),
    }
    return {"tests": str(len(cases))} | {key: str(number) for key, number in counts.items()}
