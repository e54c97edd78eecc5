"""Results as JUnit XML, for a CI system's test view."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from forkyard.measure.comparison import Comparison
from forkyard.measure.reliability import Report
from forkyard.sheets.blocks import printable


class Case(NamedTuple):
    name: str
    status: Literal["failure", "error", "skipped"] | None
    message: str = ""


def report(result: Report) -> str:
    """A case for each task, which passes only if every attempt did."""
    cases = []
    for task in result.tasks:
        if task.failed:
            cases.append(Case(task.id, "failure", f"{task.passed} of {result.k} attempts passed. {task.reason}"))
        else:
            cases.append(Case(task.id, None if task.always else "error", task.error or "not every attempt was played"))
    return _document({result.run: cases})


def comparison(result: Comparison) -> str:
    """A case for the whole and one for each task. A task that fell fails only when the run is a regression."""
    suites = {}
    for pairing in result.comparisons:
        low, high = pairing.interval
        whole = f"pass@1 changed by {pairing.change:+.3f} ({low:+.3f} to {high:+.3f})"
        cases = [Case("pass@1", "failure" if pairing.regression else None if result.complete else "error", whole)]
        for task in pairing.worse:
            counts = task.collapsed or high < 0 or pairing.change == -1
            cases.append(
                Case(task.id, "failure" if counts else None, f"fell from {task.before:.0%} to {task.after:.0%}")
            )
        cases += [Case(id, None) for id in (*(task.id for task in pairing.better), *pairing.same)]
        suites[pairing.run] = cases + [
            Case(id, "skipped", "edited, or not graded in both runs") for id in pairing.left_out
        ]
    return _document(suites)


def _document(suites: Mapping[str, Sequence[Case]]) -> str:
    root = ElementTree.Element("testsuites", _totals([case for cases in suites.values() for case in cases]))
    for name, cases in suites.items():
        suite = ElementTree.SubElement(root, "testsuite", _totals(cases), name=printable(name))
        for case in cases:
            element = ElementTree.SubElement(suite, "testcase", classname=printable(name), name=printable(case.name))
            if case.status:
                ElementTree.SubElement(element, case.status, message=printable(case.message))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _totals(cases: Sequence[Case]) -> dict[str, str]:
    statuses = [case.status for case in cases]
    counts = {
        "failures": statuses.count("failure"),
        "errors": statuses.count("error"),
        "skipped": statuses.count("skipped"),
    }
    return {"tests": str(len(cases))} | {key: str(number) for key, number in counts.items()}
