"""Look-ups that the agent could have made: its reading tools, with arguments that it had in hand."""

import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from itertools import islice, product
from typing import Any

from forkyard.analysis.explain.sources import SeenText, result_of
from forkyard.core.episodes import Episode, Exchange
from forkyard.core.messages import ToolCall, ToolSpec
from forkyard.rollout.edited import Move
from forkyard.rollout.keys import NAMES_A_KEY, data_in, leaves

_READS = re.compile(r"(^|[_.-])(get|list|search|find|look_?up|read|show|view|query|fetch|describe)([_.A-Z-]|$)")
_ROUNDS, _PER_ROUND, _PER_TOOL, _PER_ARGUMENT = 2, 24, 8, 8


def _stem(name: str) -> str:
    """`reservation` for reservation_id, reservationId and reservations."""
    return re.sub(r"(?<=.)(_id|Id)?s?$", "", name, count=1).casefold()


class Lookups:
    """`known` are calls of the solution, of passing attempts and of the episode. Others are tried on a fresh copy."""

    def __init__(
        self, episode: Episode, known: Sequence[Exchange], replay: Callable[[Sequence[Move]], Awaitable[Episode]] | None
    ) -> None:
        self._replay, self._rounds = replay, _ROUNDS if replay else 0
        self._values = defaultdict[str, list[Any]](list)  # by the stem of their field, the likeliest first
        self._made: list[tuple[str, dict[str, Any]]] = []
        self.found: list[SeenText] = []
        calls = [(one.action.name, one) for one in known if isinstance(one.action, ToolCall)]
        writers = {name for name, one in calls if one.changes}
        readers = {name for name, one in calls if writers and not one.observation.rejected} - writers
        self._tools = [
            t for t in episode.tools if t.name in readers or (_READS.search(t.name) and t.name not in writers)
        ]
        self._add(known)

    def prefer(self, data: Any) -> None:
        for _, field, value in reversed(list(leaves(data))):
            self._values[_stem(field)].insert(0, value)

    async def widen(self) -> bool:
        """Make some more of them. False if there are none left to make."""
        guesses = [call for tool in self._tools for call in islice(self._guesses(tool), _PER_TOOL)][:_PER_ROUND]
        if not (guesses and self._rounds and self._replay):
            return False
        self._rounds -= 1
        self._add((await self._replay([Move(call, 0) for call in guesses])).exchanges)
        return True

    def may_hold(self, field: str) -> bool:
        """Whether a tool that gives such fields, or has never answered, was not tried with all arguments."""
        fields = defaultdict[str, set[str]](set)
        for one in self.found:
            assert one.source.call
            fields[one.source.call.tool].update(_stem(name) for _, name, _ in leaves(data_in(one.text)))
        return any(
            tool.name not in fields or (fields[tool.name] & {_stem(field), "id", ""} and any(self._guesses(tool)))
            for tool in self._tools
        )

    def _add(self, exchanges: Iterable[Exchange]) -> None:
        names = {tool.name for tool in self._tools}
        for exchange in exchanges:
            call = exchange.action
            if not isinstance(call, ToolCall) or (call.name, call.arguments) in self._made:
                continue
            self._made.append((call.name, call.arguments))
            if exchange.observation.rejected:
                continue
            if call.name in names and not exchange.changes:
                self.found.append(result_of(exchange, "lookup"))
            for _, field, value in leaves([call.arguments, data_in(exchange.observation.text)]):
                self._values[_stem(field)].append(value)

    def _options(self, argument: str) -> list[Any]:
        """A result may call `id` what an argument calls `employee_id`."""
        values = self._values[_stem(argument)] or (self._values["id"] if NAMES_A_KEY.search(argument) else [])
        return list(dict.fromkeys(values))[:_PER_ARGUMENT]

    def _guesses(self, tool: ToolSpec) -> Iterable[ToolCall]:
        names = tool.parameters.get("required", [])[:4]
        options = [self._options(name) for name in names]
        for ranks in sorted(product(*(range(len(values)) for values in options)), key=sum):
            arguments = {name: values[rank] for name, values, rank in zip(names, options, ranks, strict=True)}
            if (tool.name, arguments) not in self._made:
                yield ToolCall(name=tool.name, arguments=arguments)
