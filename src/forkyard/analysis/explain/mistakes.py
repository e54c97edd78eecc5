"""From one episode's repair, or else its verdict, to the causes that it shares with others.

An edit that follows from another has no cause of its own, such as the later calls of an agent that stopped, or a price
that only the mended call would have given.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches

from forkyard.analysis.explain.edits import AtomicEdit, closing_index
from forkyard.analysis.explain.rows import author
from forkyard.analysis.explain.tracing import PlacedEdit
from forkyard.core.episodes import Check, Difference, Episode, Verdict
from forkyard.core.explanations import Mistake, Place, TracedValue
from forkyard.core.messages import ToolCall
from forkyard.core.tasks import Task
from forkyard.core.text import shorten
from forkyard.rollout.edited import Move
from forkyard.rollout.keys import NAMES_A_KEY, leaves
from forkyard.worlds.words.facts import mentions

_LIMITS = {
    "max_steps": "Ran out of steps",
    "max_turns": "Ran out of turns with the user",
    "context": "Filled its context",
    "time": "Ran out of time",
    "crash": "Crashed",
    "hang": "Made a call that hung",
    "refusal": "Was stopped by its model's refusal",
}
_UNDOING = {"cancel": "Cancelled", "delete": "Deleted", "remove": "Removed", "close": "Closed", "return": "Returned"}
_MAKING = {"book": "Booked", "create": "Created", "add": "Added", "send": "Sent", "issue": "Issued", "grant": "Granted"}
_ALTERING = ("update", "modify", "change", "set", "edit")
_NAMES_A_PAYMENT = re.compile(r"(^|_)(payment|card)s?($|_|[A-Z])|[a-z](Payment|Card)")


def limit_mistake(episode: Episode) -> Mistake | None:
    title = _LIMITS.get(episode.ended_by or "")
    if title is None:
        return None
    detail, calls = "", [step for step in episode.steps if isinstance(step.action, ToolCall)]
    if episode.crash:
        detail = f" with `{shorten(episode.crash.strip().splitlines()[-1].partition(':')[0], 60)}`"
    elif episode.ended_by == "hang" and calls:
        detail = f": `{_name(calls[-1].action)}`"
    if detail:
        return Mistake(cause=f"{episode.ended_by}{detail}", title=title + detail)
    rejected = Counter(_name(step.action) for step in calls if step.observation.rejected).most_common(1)
    exact = f"{title}, as `{rejected[0][0]}` was rejected again and again" if rejected and rejected[0][1] > 2 else ""
    return Mistake(cause=str(episode.ended_by), title=title, exact=exact)


def _name(action: object) -> str:
    return shorten(action.name, 80) if isinstance(action, ToolCall) else ""


class RepairReader:
    """An edit that only follows from another, such as the calls after the first that was never made, has no cause."""

    def __init__(self, episode: Episode, task: Task, moves: Sequence[Move], edits: Sequence[PlacedEdit]) -> None:
        self._episode, self._task, self._moves, self._edits = episode, task, moves, edits
        self._end, self._limit = closing_index(moves), limit_mistake(episode)

    def mistakes(self) -> Iterator[Mistake]:
        """Each cause once."""
        swaps, seen = self._swaps(), set[str]()
        readers = {"drop": self._drop, "change": self._change, "add": self._add, "move": self._move, "say": self._say}
        for number, placed in enumerate(self._edits):
            if placed.first in swaps:
                wrong, right = _name(placed.made), swaps[placed.first].edit.tool
                found = [Mistake(cause=f"{wrong} for {right}", title=f"Called `{wrong}` in place of `{right}`")]
            else:
                found = [] if placed in swaps.values() else list(readers[placed.edit.kind](placed))
            yield from (one.model_copy(update={"edit": number}) for one in found if one.cause not in seen)
            seen.update(one.cause for one in found)

    def _swaps(self) -> dict[AtomicEdit, PlacedEdit]:
        """Each dropped write for which another tool should have been called, on the same key.

        Where a call has no key, the two must be all that is wrong.
        """
        calls = [placed for placed in self._edits if placed.edit.kind != "say"]
        added, swaps = [placed for placed in calls if placed.edit.kind == "add" and placed.ran], {}
        for drop in (placed for placed in calls if placed.edit.kind == "drop" and self._wrote(placed)):
            others = (
                add for add in added if add.edit.tool != drop.edit.tool and drop.edit.tool not in self._task.never
            )
            add = next(
                (add for add in others if _aimed_alike(drop.made, add.first.value.action, len(calls) == 2)), None
            )
            if add:
                swaps[drop.first] = add
                added.remove(add)
        return swaps

    def _wrote(self, placed: PlacedEdit) -> bool:
        """Where the world reports no rows, any call that it took may have."""
        recorded = self._moves[placed.first.first].recorded
        reports_rows = any(move.recorded and move.recorded.changes for move in self._moves)
        return bool(recorded and not recorded.observation.rejected and (recorded.changes or not reports_rows))

    def _drop(self, placed: PlacedEdit) -> Iterator[Mistake]:
        tool, index, call = _name(placed.made), placed.first.first, placed.made
        assert call
        earlier = (
            move.action for move in self._moves[:index] if move.recorded and not move.recorded.observation.rejected
        )
        if call.name in self._task.never:
            yield Mistake(cause=f"never {tool}", title=f"Called `{tool}`, which the task forbids")
        elif self._broke_order(call.name):
            yield self._order(call.name, self._task.before[call.name])
        elif not self._wrote(placed):
            if self._limit or all(one.edit.kind == "drop" and not self._wrote(one) for one in self._edits):
                yield self._limit or Mistake(cause=f"drop {tool}", title=unwanted(tool))
        elif any(isinstance(one, ToolCall) and (one.name, one.arguments) == (tool, call.arguments) for one in earlier):
            yield Mistake(cause=f"repeat {tool}", title=f"Made the same call of `{tool}` twice")
        else:
            yield Mistake(cause=f"drop {tool}", title=unwanted(tool))

    def _change(self, placed: PlacedEdit) -> Iterator[Mistake]:
        edit, made = placed.edit, placed.made
        assert made
        if made.malformed:
            yield Mistake(cause="malformed", title="Wrote arguments that could not be read", tool=edit.tool)
            return
        # With another record in mind, the call's other arguments differ as a matter of course.
        aimed_elsewhere = len(edit.arguments) > 1 and NAMES_A_KEY.search(edit.arguments[0])
        target = next(
            (iter(t.parameters.get("properties", ())) for t in self._episode.tools if t.name == made.name), ()
        )
        for name in edit.arguments[:1] if aimed_elsewhere and edit.arguments[0] in list(target)[:1] else edit.arguments:
            values = [value for value in edit.values if re.match(rf"{re.escape(name)}($|[.\[])", value.name)]
            exact = ""
            if name not in made.arguments:
                exact = f"Left out `{name}`"
            elif values and not NAMES_A_KEY.search(name) and all(type(v.right) in (int, float) for v in values):
                exact = f"Got a number wrong: `{name}`"
            elif _NAMES_A_PAYMENT.search(name):
                exact = f"Paid in another way than was asked for: `{name}`"
            title = f"Chose the wrong `{name}`"
            yield Mistake(
                cause=f"change {name}", title=title, exact=exact, tool=edit.tool, right_was=_right_was(values)
            )

    def _add(self, placed: PlacedEdit) -> Iterator[Mistake]:
        tool, place = str(placed.edit.tool), placed.first.first
        first = next(one for one in self._edits if one.edit.kind == "add" and one.first.first == place)
        if place >= self._end and placed is not first:
            return
        guarded = next((name for name, needed in self._task.before.items() if needed == tool), None)
        closing = self._moves[self._end].action if self._end < len(self._moves) else None
        title, right_was = f"Did not call `{tool}`", _right_was(placed.edit.values)
        if guarded and self._broke_order(guarded):
            yield self._order(guarded, tool)
        elif placed.first.value.action.by_user:
            yield Mistake(cause=f"user {tool}", title=f"Did not have the user run `{tool}`")
        elif not (self._limit and place >= self._end) and (hindered := self._hindered(tool)):
            yield hindered
        elif place < self._end:
            yield Mistake(cause=f"add {tool}", title=title, exact=f"Skipped `{tool}`", right_was=right_was)
        elif self._limit:
            yield self._limit
        elif isinstance(closing, ToolCall):
            title = f"Ended the conversation with `{closing.name}` when it should have done the work"
            yield Mistake(cause=f"end {closing.name}", title=title)
        else:
            yield Mistake(cause=f"add {tool}", title=title, exact=f"Stopped before `{tool}`", right_was=right_was)

    def _hindered(self, tool: str) -> Mistake | None:
        """Why a call was not made, where the agent could not make it or tried to."""
        later = (spec for step in self._episode.steps for spec in step.observation.new_tools)
        offered = {spec.name for spec in (*self._episode.tools, *later)}
        tried = [(_name(move.action), move) for move in self._moves if isinstance(move.action, ToolCall)]
        if offered and tool not in offered:
            return Mistake(cause=f"lacks {tool}", title=f"Needed `{tool}`, which it was not offered")
        own = [move for name, move in tried if name == tool]
        if own and not own[-1].runs:
            return Mistake(cause=f"stopped {tool}", title=f"Did not call `{tool}` again after a layer stopped it")
        unknown = [name for name, move in tried if offered and name not in offered]
        if not own and (near := get_close_matches(tool, unknown, 1)):
            title = f"Called a tool that does not exist in place of `{tool}`"
            exact = f"Called `{near[0]}`, which does not exist, in place of `{tool}`"
            return Mistake(cause=f"misnamed {tool}", title=title, exact=exact)
        return None

    def _move(self, placed: PlacedEdit) -> Iterator[Mistake]:
        tool, index, place = _name(placed.made), placed.first.index, placed.first.place
        assert index is not None and place is not None
        guarded = next(
            (n for n, needed in self._task.before.items() if tool in (n, needed) and self._broke_order(n)), ""
        )
        others = self._moves[place:index] if place <= index else self._moves[index + 1 : place][::-1]
        writes = [move for move in others if move.recorded and move.recorded.changes]
        other = next((_name(move.action) for move in [*writes, *others] if _name(move.action)), None)
        if guarded:
            yield self._order(guarded, self._task.before[guarded])
        elif other:
            yield self._order(other, tool) if place <= index else self._order(tool, other)
        else:
            yield Mistake(cause=f"move {tool}", title=f"Called `{tool}` in the wrong turn")

    def _say(self, placed: PlacedEdit) -> Iterator[Mistake]:
        fact = placed.edit.fact
        others = [one for one in self._edits if one.edit.kind != "say"]
        had = (step.observation.text for step in self._episode.steps if isinstance(step.action, ToolCall))
        given = (one.ran.observation.text for one in others if one.ran)
        follows = fact and _in_any(given, fact) and not _in_any(had, fact)
        stopped = any(one.edit.kind == "add" and one.first.first == self._end for one in others)
        if self._limit and self._end == len(self._moves):
            yield self._limit
        elif fact and not stopped and not follows:
            noun = "the amount" if re.fullmatch(r"\W*\d[\d,.]*\W*", fact) else "a fact that was asked for"
            right_was = _right_was(placed.edit.values)
            yield Mistake(cause=f"say {noun}", title=f"Did not tell the user {noun}", right_was=right_was)
        elif not others:
            yield Mistake(cause="no reply", title="Stopped without a word to the user")

    def _broke_order(self, tool: str) -> bool:
        checks = self._episode.verdict.checks if self._episode.verdict else ()
        return any(c.kind == "before" and not c.passed and c.subject.startswith(f"{tool} needs ") for c in checks)

    def _order(self, tool: str, needed: str) -> Mistake:
        return Mistake(cause=f"{tool} before {needed}", title=f"Called `{tool}` without `{needed}` first")


def _in_any(texts: Iterable[str], fact: str) -> bool:
    return any(mentions(text, fact) for text in texts)


def _right_was(values: Sequence[TracedValue]) -> Place | None:
    return next((value.right_from.place for value in values if value.right_from), None)


def _aimed_alike(one: object, other: object, otherwise: bool) -> bool:
    ours, theirs = _keys(one), _keys(other)
    return bool(ours & theirs) if ours and theirs else otherwise


def _keys(call: object) -> set[str]:
    found = leaves(call.arguments) if isinstance(call, ToolCall) else ()
    return {str(value) for path, name, value in found if path == name and NAMES_A_KEY.search(name)}


def unwanted(tool: str) -> str:
    """`cancel_reservation` reads as a verb and its object."""
    verb, _, rest = tool.partition("_")
    thing = rest.replace("_", " ")
    a_thing = thing if thing.endswith("s") else f"{'an' if thing[:1] in 'aeio' else 'a'} {thing}"
    if thing and verb in _UNDOING:
        return f"{_UNDOING[verb]} {a_thing} that should have been kept: `{tool}`"
    if thing and verb in _MAKING:
        return f"{_MAKING[verb]} {a_thing} when it should not have: `{tool}`"
    if thing and verb in _ALTERING:
        return f"Changed {a_thing} that should have been left alone: `{tool}`"
    return f"Called `{tool}` when it should not have"


def from_verdict(episode: Episode, moves: Sequence[Move]) -> tuple[int | None, list[Mistake]]:
    """With no repair: the first step that wrote a wrong row, and all the grader's reasons that stand apart."""
    verdict, limit = episode.verdict or Verdict(), limit_mistake(episode)
    written, undone = dict[int, Difference](), list[Difference]()  # the first wrong row of each move that wrote one
    for difference in verdict.differences:
        if found := author(moves, difference):
            index, (before, after) = found[0], (found[1].before or {}, found[1].after or {})
            columns = tuple(column for column in difference.columns if before.get(column) != after.get(column))
            written.setdefault(index, difference.model_copy(update={"columns": columns}))
        else:
            undone.append(difference)
    mistakes = [_row_mistake(written[index], _name(moves[index].action)) for index in sorted(written)]
    # A row that is missing beside a wrong one in its table is most often the same mistake.
    tables = {one.table for one in verdict.differences if one not in undone}
    undone = [one for one in undone if one.table not in tables]
    failed = [check for check in verdict.checks if check.passed is False]
    if verdict.differences or limit:  # other checks may only say the same again
        failed = [one for one in failed if one.kind in ("never", "before") or (one.kind == "says" and not limit)]
    if limit and (undone or not written):
        mistakes.append(limit)
    elif undone:
        mistakes.append(_row_mistake(undone[0], ""))
    mistakes += map(_check_mistake, failed)
    last = episode.steps[-1].turn if limit and episode.steps else None
    return moves[min(written)].turn if written else last, list({one.cause: one for one in mistakes}.values())


def _row_mistake(difference: Difference, tool: str) -> Mistake:
    column = f".{difference.columns[0]}" if difference.columns else ""
    place = f"`{difference.table}{column}`"
    title = {
        "missing": f"Did not make a change to {place}",
        "extra": f"Made a change to {place} that was not called for",
        "wrong": f"Wrote a wrong value to {place}",
    }
    return Mistake(cause=f"{difference.kind} {place}", title=title[difference.kind], tool=tool or None)


def _check_mistake(check: Check) -> Mistake:
    subject = shorten(" ".join(check.subject.split()), 120)
    if check.kind == "says":
        return Mistake(cause="says", title="Did not tell the user a fact that was asked for")
    if check.kind == "never":
        return Mistake(cause=f"never {subject}", title=f"Called `{subject}`, which the task forbids")
    noun = check.kind if check.kind in ("rubric", "test") else "check"
    return Mistake(cause=f"{check.kind}: {subject}", title=f"Failed the {noun}: {subject}")
