"""What the words and figures on a page mean."""

import re

from markupsafe import Markup, escape

from forkyard.reporting.blocks import printable

# Those that are explained wherever a label has them.
_FIGURES = {
    "pass@1": "The chance that one attempt passes: each task's share of passes, averaged over the tasks.",
    "pass@k": "The chance that at least one of k attempts at a task passes. It shows what the agent is able to do.",
    "pass^k": "The chance that all of k attempts at a task pass. It shows what you can rely on.",
    "set-aside": "Training tasks that no method learns from, on which its changes are tried. They are not test tasks.",
    "(95%)": "In brackets is the range in which the true change probably lies.",
    "95% interval": "The range in which the true figure probably lies. More tasks make it narrower.",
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
    "unavoidable": "The share of attempts that the task's own solution loses under the disturbance, even with retries.",
    "episodes": "Whole attempts that were played.",
    "probes": "Single replies that were asked for at the steps that decided failures, as a cheap first trial.",
    "tokens added": "How many more tokens the agent uses in an attempt with the change.",
    "interface": "It finds a world's hidden rules by experiment, and tells the agent.",
    "examples": "It shows the agent worked examples from the training tasks.",
    "guards": "A designer model turns the policy into checks that refuse a wrong call.",
    "instructions": "A designer model rewrites the instructions and the tools' descriptions.",
    "skills": "A designer model writes advice, of which the agent sees what is nearest to its task.",
    "weights": "It trains the model.",
    "calls in rejected streaks": "The share of calls that are among two or more rejections in a row.",
    "reward": "The mean reward of the step's attempts: 1 for a pass and 0 for a failure, plus any shaping or rubric.",
    "loss": "What the optimiser lowers. In GRPO it stays near zero, so read the reward there.",
    "surprisal": "How unlikely the model found its own tokens. Near zero, it has stopped exploring.",
    "groups drawn": "How many tasks were played to find enough groups that have both a pass and a failure.",
    "gradient norm": "The size of the update before it is clipped. A sudden rise warns of too high a learning rate.",
    "kl from the start": "How far the model has moved from the one that the stage began with.",
    "divergence from the teacher": "How far the model's choice of tokens is from the teacher's.",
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
