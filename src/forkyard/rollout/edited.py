"""An episode as a list of actions that can be edited, and acting such a list out with no model."""

from collections.abc import Sequence
from dataclasses import dataclass

from forkyard.core.episodes import Action, Episode, Exchange, Observation, Reply, Step
from forkyard.core.errors import NothingRecorded
from forkyard.core.messages import Completion, Message, ToolCall, ToolSpec
from forkyard.core.protocols import Instance
from forkyard.rollout.keys import KeyMap
from forkyard.rollout.playback import model_replies


@dataclass(frozen=True)
class Move:
    """An action as the bare world gets it."""

    action: Action
    turn: int
    recorded: Exchange | None = None  # what came of it in the episode
    shown: Observation | None = None  # what the agent got for a reply, or for a call that a layer stopped
    runs: bool = True
    counterpart: Exchange | None = None  # in the solution or passing attempt that the edits come from
    borrowed: frozenset[str] = frozenset()  # the arguments that are the counterpart's
    inserted: bool = False  # it is not where the agent had it
    facts: tuple[str, ...] = ()  # added to a reply
    follows_keys: bool = True  # whether the keys that it makes now replace the recorded ones in later calls


def moves_of(episode: Episode) -> list[Move]:
    moves = []
    for step in episode.steps:
        action = step.action
        if not any(_same_kind(action, exchange.action) for exchange in step.below):
            moves.append(Move(action, step.turn, shown=step.observation, runs=False))
        for exchange in step.below:
            shown = step.observation if isinstance(exchange.action, Reply) else None
            moves.append(Move(exchange.action, step.turn, exchange, shown))
    return moves


def _same_kind(one: Action, other: Action) -> bool:
    if isinstance(one, ToolCall) and isinstance(other, ToolCall):
        return one.name == other.name
    return one.kind == other.kind


class KeyFollower:
    """A move's arguments come from two recordings, each with keys of its own."""

    def __init__(self) -> None:
        self._own, self._borrowed = KeyMap(), KeyMap()

    def action(self, move: Move) -> Action:
        action = move.action
        if isinstance(action, Reply):
            return Reply(text=with_facts(action.text, move.facts))
        arguments = {
            name: (self._borrowed if name in move.borrowed else self._own).applied(value, name)
            for name, value in action.arguments.items()
        }
        return action.model_copy(update={"arguments": arguments})

    def learn(self, move: Move, now: Exchange) -> None:
        for keys, then in (
            (self._own, move.recorded if move.follows_keys else None),
            (self._borrowed, move.counterpart),
        ):
            if then:
                keys.learn(then, now)


def with_facts(text: str, facts: Sequence[str]) -> str:
    """Before a marker such as <DONE>, which ends a conversation only if it stands last."""
    if not facts:
        return text
    words, bracket, marker = text.rstrip().rpartition("<")
    if bracket and marker.endswith(">") and marker.isupper():
        return "\n".join([words, *facts, bracket + marker]).strip()
    return "\n".join([text, *facts]).strip()


async def act_out_moves(instance: Instance, moves: Sequence[Move]) -> list[Step]:
    """Until the world ends the episode. The user's words stay as they were."""
    steps, keys = list[Step](), KeyFollower()
    for move in moves:
        action = keys.action(move)
        if not move.runs:
            steps.append(Step(turn=move.turn, action=action, observation=move.shown or Observation()))
            continue
        seen = await instance.step(action)
        exchange = instance.history[-1]
        keys.learn(move, exchange)
        over = seen.over and not (isinstance(action, Reply) and seen.ended_by == "agent")
        if isinstance(action, ToolCall) and action.by_user and steps and isinstance(steps[-1].action, Reply):
            steps[-1] = steps[-1].model_copy(update={"below": (*steps[-1].below, exchange)})
        else:
            shown = seen if over else move.shown or seen
            steps.append(Step(turn=move.turn, action=action, observation=shown, below=(exchange,)))
        if over:
            break
    return steps


@dataclass
class _PlannedReply:
    message: Message
    has_tools: bool  # the request that it answers
    moves: list[Move]


class EditedModel:
    """An application's model, giving its recorded replies with the edits in them."""

    def __init__(self, episode: Episode, moves: Sequence[Move]) -> None:
        self._planned = _plan(episode, moves)
        self._keys, self._sent = KeyFollower(), dict[str, Move]()
        self._calls = 0
        self._instance: Instance | None = None

    def watch(self, instance: Instance) -> None:
        self._instance = instance

    async def complete(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec] = (), seed: int | None = None
    ) -> Completion:
        for exchange in self._instance.history if self._instance else ():
            if isinstance(exchange.action, ToolCall) and exchange.action.id in self._sent:
                self._keys.learn(self._sent.pop(exchange.action.id), exchange)
        place = next((n for n, one in enumerate(self._planned) if one.has_tools == bool(tools)), None)
        if place is None:
            raise NothingRecorded("the application asks its model for more than was recorded")
        reply, calls = self._planned.pop(place), []
        for move in reply.moves:
            action = self._keys.action(move)
            assert isinstance(action, ToolCall)
            self._calls += 1
            calls.append(ToolCall(**action.model_dump(include={"name", "arguments", "malformed"}), id=self._id))
            self._sent[self._id] = move
        return Completion(message=Message(role="assistant", content=reply.message.content, tool_calls=tuple(calls)))

    @property
    def _id(self) -> str:
        return f"call_edited_{self._calls}"


def _plan(episode: Episode, moves: Sequence[Move]) -> list[_PlannedReply]:
    """Replies with words alone keep their places, those of sub-agents and for titles among them."""
    recorded = {reply.turn: reply for reply in model_replies(episode)}
    words = {turn: reply for turn, reply in recorded.items() if not reply.message.tool_calls}
    planned, previous = list[_PlannedReply](), None
    for move in moves:
        is_reply = isinstance(move.action, Reply)
        for turn in [turn for turn in words if turn < move.turn + is_reply]:
            reply = words.pop(turn)
            content = with_facts(reply.message.content, move.facts if turn == move.turn else ())
            planned.append(_PlannedReply(Message(role="assistant", content=content), bool(reply.tools), []))
        if is_reply and move.inserted:
            planned.append(_PlannedReply(Message(role="assistant", content=with_facts("", move.facts)), True, []))
        elif not is_reply and previous and previous.turn == move.turn and not (move.inserted or previous.inserted):
            planned[-1].moves.append(move)
        elif not is_reply:
            planned.append(_PlannedReply(Message(role="assistant"), True, [move]))
        previous = None if is_reply else move
    return planned + [_PlannedReply(reply.message, bool(reply.tools), []) for reply in words.values()]
