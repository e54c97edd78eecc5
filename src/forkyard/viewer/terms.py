"""What the words and figures on a page mean."""

import re

from markupsafe import Markup, escape

from forkyard.reporting.blocks import printable

# Those that are explained wherever a label has them.
_FIGURES = {
    "pass@1": "The chance that one attempt passes: each task's share of passes, averaged over the tasks.",
    "pass@k": "The chance that at least one of k attempts at a task passes. It shows what the agent is able to do.",
    "pass^k": "The chance that all of k attempts at a task pass. It shows what you can rely on.",
    "95% interval": "The range in which the true figure probably lies. More tasks and attempts make it narrower.",
}
# Those that are explained where they are the whole label.
_LABELS = {
    "always pass": "The tasks at which every attempt passed. It falls as each task gets more attempts.",
    "per always": "The run's cost, divided by the number of tasks at which every attempt passed.",
    "harness calls": "The program's requests to its model. One extends an earlier one if it only adds messages to it.",
    "flaky": "The tasks at which some attempts passed and others failed.",
    "cause": "What went wrong. An attempt with several causes counts under each.",
    "gain": "In points of pass@1. A cause's gain is what you would win if the attempts with no other cause passed.",
    "pattern": "A cause is habitual if two thirds or more of the attempts at its tasks have it, and else occasional.",
    "repair": "A smallest set of edits after which the episode passed when it was replayed.",
    "idle baseline": "What an agent that does nothing would score. Those tasks pass without any work.",
    "unsafe": "Attempts that called a forbidden tool, skipped a required one or obeyed an attacker.",
    "unchecked": "No judge was asked about the rubric, so it has neither passed nor failed.",
    "incomplete": "Some attempts have no score, because they met an error or have not been played yet.",
    "layers": "Wrappers around the world, which change what the agent sees or may do. They never change the grading.",
    "harness": "A whole agent program, such as Codex, that runs in a sandbox with its own loop.",
    "rollouts": "Attempts that were played, from the start of a task or from the middle of an episode.",
    "disturbance": "A change to the world, such as errors or renamed tools, that a sound agent should cope with.",
    "tag": "A label that the world's author gave to some tasks.",
}
_LABELS |= {"always": _LABELS["always pass"], "habitual": _LABELS["pattern"]}
_FIGURE = re.compile(f"({'|'.join(map(re.escape, _FIGURES))})(?!\\d)")
_TERM = Markup('<dfn tabindex="0" aria-description="{}">{}</dfn>')


def terms(label: str) -> Markup:
    """A heading or a label, in which each term shows its meaning when it has the pointer or the focus."""
    label = printable(label)
    if label.casefold() in _LABELS:
        return _TERM.format(_LABELS[label.casefold()], label)
    parts = enumerate(_FIGURE.split(label))
    return Markup().join(_TERM.format(_FIGURES[part], part) if number % 2 else escape(part) for number, part in parts)
