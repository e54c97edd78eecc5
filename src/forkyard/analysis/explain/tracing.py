"""A repair as edits of whole calls, each with the values that it puts right and where those were to be had."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from forkyard.analysis.explain.edits import AtomicEdit, turn_at
from forkyard.analysis.explain.lookups import Lookups
from forkyard.analysis.explain.search import Repair
from forkyard.analysis.explain.sources import AgentView, is_traceable
from forkyard.core.episodes import Exchange
from forkyard.core.explanations import Edit, TracedValue, ValueSource
from forkyard.core.messages import ToolCall
from forkyard.rollout.edited import Move
from forkyard.rollout.keys import leaves

_MOST_VALUES = 8  # of one edit


class PlacedEdit(NamedTuple):
    edit: Edit
    first: AtomicEdit
    made: ToolCall | None  # by the agent
    ran: Exchange | None  # in the repaired episode


def whole_edits(moves: Sequence[Move], repair: Repair) -> list[PlacedEdit]:
    """In the order of the episode."""
    running = [move for move in repair.moves if move.runs]
    ran = list(zip(running, repair.episode.exchanges[len(repair.episode.opening) :], strict=False))
    atoms = sorted(repair.edits, key=lambda e: (e.first, e.kind == "say", e.place is None, e.kind, e.order))
    found = []
    for _, group in groupby(atoms, lambda atom: atom.index if atom.kind == "change" else atom):
        first, *others = group
        own = None if first.index is None else moves[first.index]
        made = own.action if own and isinstance(own.action, ToolCall) else None
        if own:
            now = next((one for move, one in ran if move.recorded is own.recorded), None)
        else:
            now = next((one for move, one in ran if first.kind == "add" and move.counterpart is first.value), None)
        call = made or (first.value.action if first.kind == "add" else None)
        edit = Edit(
            kind=first.kind,
            step=turn_at(moves, first.first),
            tool=call.name if call else None,
            arguments=tuple(atom.name for atom in (first, *others) if first.kind == "change" and atom.name),
            fact=first.name or None if first.kind == "say" else None,
        )
        found.append(PlacedEdit(edit, first, made, now))
    return found


async def with_values(placed: PlacedEdit, view: AgentView, lookups: Lookups, repaired: Sequence[Exchange]) -> Edit:
    edit, values = placed.edit, []
    right_call = placed.ran.action.arguments if placed.ran and isinstance(placed.ran.action, ToolCall) else {}
    lookups.prefer(right_call)
    for path, field, wrong, right in list(_differing(placed, right_call))[:_MOST_VALUES]:
        wrong_from = right_from = None
        if is_traceable(wrong):
            wrong_from = view.seen(wrong, field, edit.step)
            if not (wrong_from or view.can_be_worked_out(wrong, field, edit.step, ())):
                wrong_from = ValueSource(place="unseen")
        if is_traceable(right):
            right_from = view.seen(right, field, edit.step)
            if not right_from and not _made_by_repair(right, placed.ran, repaired):
                right_from = await _search(right, field, edit, view, lookups)
        if edit.kind == "change" or (right_from and (edit.fact or right_from.place in _NOT_IN_HAND)):
            values.append(
                TracedValue(name=path, wrong=wrong, right=right, wrong_from=wrong_from, right_from=right_from)
            )
    return edit.model_copy(update={"values": tuple(values)})


_NOT_IN_HAND = ("later", "unasked", "lookup", "nowhere")


async def _search(value: Any, field: str, edit: Edit, view: AgentView, lookups: Lookups) -> ValueSource:
    """A number is in some look-up by chance, so one that can be worked out is sought no further."""
    amount = not isinstance(value, str) and view.can_be_worked_out(value, field, edit.step, ())
    while not (found := view.within_reach(value, field, edit.step, () if amount else lookups.found)):
        if amount or edit.fact or not await lookups.widen():
            if view.can_be_worked_out(value, field, edit.step, lookups.found):
                return ValueSource(place="computed")
            return ValueSource(place="unseen" if edit.fact or lookups.may_hold(field) else "nowhere")
    return found


def _made_by_repair(value: Any, until: Exchange | None, repaired: Sequence[Exchange]) -> bool:
    """Whether an earlier write of the repaired episode gives it, as it does a new row's key."""
    for exchange in repaired:
        if exchange is until:
            break
        if exchange.changes and str(value) in exchange.observation.text:
            return True
    return False


def _shapes_differ(made: dict[str, Any], right: dict[str, Any], name: str) -> bool:
    """So that there are no parts to pair, as between a list and null, or with an empty list for the right value."""
    if name not in made or name not in right:
        return (made | right).get(name) in ([], {})
    return right[name] in ([], {}) or any(isinstance(made[name], t) != isinstance(right[name], t) for t in (list, dict))


def _differing(placed: PlacedEdit, right_call: dict[str, Any]) -> Iterator[tuple[str, str, Any, Any]]:
    """Each path, with its field's name, the agent's value and the right one."""
    edit = placed.edit
    if edit.fact:
        yield "", "", None, edit.fact
    for name in right_call if edit.kind == "add" else edit.arguments:
        made = placed.made.arguments if placed.made else {}
        sides = [{name: call[name]} if name in call else {} for call in (made, right_call)]
        wrong, right = ({path: (field, value) for path, field, value in leaves(side)} for side in sides)
        if edit.kind == "change" and _shapes_differ(made, right_call, name):
            yield name, name, made.get(name), right_call.get(name)
            continue
        # Fields that only the agent gave count only if nothing else differs, since a tool may ignore them.
        differing = [path for path in right if wrong.get(path) != right[path]] or [p for p in wrong if p not in right]
        for path in differing:
            field = (right.get(path) or wrong[path])[0]
            yield path, field, wrong.get(path, (field, None))[1], right.get(path, (field, None))[1]
