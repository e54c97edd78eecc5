"""What `explain` found."""

from forkyard.analysis.explain.command import Explanation
from forkyard.core.explanations import Explained
from forkyard.reporting.blocks import ROWS, Block, Heading, RunLink, Table, count, section
from forkyard.reporting.causes import causes, heading, suspects
from forkyard.scores.causes import Cause

_PLACES = {
    "user": "in the user's words",
    "result": "in an earlier result",
    "instructions": "in the instructions",
    "later": "given by the user only later",
    "unasked": "known to the user and never asked for",
    "lookup": "in a look-up that it had not made, or that had failed",
    "computed": "to be worked out",
    "unseen": "in nothing that it had read",
    "nowhere": "nowhere that it could see",
}


def explanation(result: Explanation, in_full: bool) -> list[Block]:
    """`in_full` gives each episode, where otherwise each cause has its examples."""
    if not result.episodes:
        return [Heading(f"No attempt {'at those tasks ' * in_full}failed, so there is nothing to explain")]
    repaired, failed = sum(bool(one.edits) for one in result.episodes), count(len(result.episodes), "failed attempt")
    blocks: list[Block] = [
        Heading(f"{repaired:,} of {failed} {'passes' if repaired == 1 else 'pass'} when replayed with a repair")
    ]
    if result.free_form:
        blocks.append(
            "This is less than other worlds give. Commands and clicks cannot be compared with a solution's, so only "
            "dropping steps was tried, and the other causes are the grader's own reasons."
        )
    if in_full:
        return [*blocks, *(block for one in result.episodes for block in _episode(one))]
    blocks += causes(result.causes, result.failed, result.explained, result.run)
    for number, cause in enumerate(result.causes[:ROWS], 1):
        blocks += _detail(number, cause, result.run)
    unrepaired = [[RunLink(f"{e.task}/{e.attempt}", result.run, e.task), e.reason] for e in result.episodes if e.reason]
    return [*blocks, *suspects(result.suspects, result.run), *section("No repair", ["Attempt", "Why"], unrepaired)]


def _detail(number: int, cause: Cause, run: str) -> list[Block]:
    blocks: list[Block] = [Heading(f"{number}. {cause.title}")]
    if cause.by_model:
        line = cause.by_model.policy_line
        breaks = f' It says that this breaks the line "{line}"' if line else ""
        blocks.append(f"In a model's words ({cause.by_model.model}): {cause.by_model.title.rstrip('.')}.{breaks}")
    if cause.right_was:
        places = ", ".join(f"{_PLACES[place]} ({number})" for place, number in cause.right_was.items())
        blocks.append(f"The right value was {places}.")
    rows = [[RunLink(str(one), run, one.task), _step(one.step), one.text] for one in cause.examples]
    return [*blocks, Table(["Attempt", "Step", "Repair"], rows)]


def _episode(found: Explained) -> list[Block]:
    blocks: list[Block] = [Heading(f"{found.task}/{found.attempt}: {'; '.join(map(heading, found.mistakes))}")]
    if found.reason:
        at = "" if found.step is None else f" Look at step {found.step}."
        return [*blocks, f"No repair, as {found.reason}.{at}"]
    unchecked = ["No judge has seen the repaired episode's rubrics."] if found.unchecked else []
    return [*blocks, Table(["Step", "Edit"], [[str(edit.step), edit.text] for edit in found.edits]), *unchecked]


def _step(step: int | None) -> str:
    return "" if step is None else str(step)
