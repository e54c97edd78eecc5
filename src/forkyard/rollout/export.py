"""Episodes in forms that other programs read."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from forkyard.core.episodes import Action, Episode, Reply, Step, Verdict, actions_of
from forkyard.core.messages import Message, ToolSpec
from forkyard.core.turns import Turn, branches, conversation, main_branch


class TaughtBranch(NamedTuple):
    tools: tuple[ToolSpec, ...]
    messages: Sequence[Message]
    own: Sequence[bool]  # for each message, whether the agent said it, and no earlier branch has it

    @property
    def taught(self) -> list[bool]:
        """Its own replies, but for empty and garbled ones."""
        return [
            said and bool(message.content or message.tool_calls) and not any(c.malformed for c in message.tool_calls)
            for message, said in zip(self.messages, self.own, strict=True)
        ]


def to_jsonl(episode: Episode) -> dict[str, Any]:
    verdict = episode.verdict or Verdict()
    steps = [
        {
            "turn": step.turn,
            "action": step.action.model_dump(exclude_none=True, exclude={"aside", "among", "position"}),
            "rejected": step.observation.rejected,
            "below": [
                below.model_dump(include={"action", "observation"}, exclude_defaults=True) for below in step.below
            ]
            if altered(step)
            else None,
            "changes": [c.model_dump(exclude={"new_key", "made"}) for below in step.below for c in below.changes],
            "crash": next((below.crash for below in step.below if below.crash), None),
        }
        for step in episode.steps
    ]
    return {
        "task": episode.task,
        "attempt": episode.attempt,
        "outcome": episode.outcome,
        "trainable": episode.trainable,
        "messages": [message.to_chat() for message in episode.messages],
        **verdict.model_dump(),
        "steps": steps,
        "shaping": episode.shaping,
        "error": episode.error.message if episode.error else None,
        **episode.model_dump(include={"ended_by", "crash", "usage", "seconds", "agent", "left_out", "imported"}),
    }


def altered(step: Step) -> bool:
    """Whether a layer stopped a call, or changed it or its result."""
    below = [(exchange.action, exchange.observation) for exchange in step.below]
    return not isinstance(step.action, Reply) and below != [(step.action, step.observation)]


def agents_own(episode: Episode) -> list[bool]:
    """For each message, whether the agent said it. A task's history and a tool can speak in its name too."""
    if episode.turns:
        return [episode.turns[n].sampled for n in main_branch(episode.turns)[1:]]
    # Walk both lists from the end: a reply is the agent's if the latest step that is unaccounted for is in it.
    steps = [_gist(step.action) for step in episode.steps]
    own = []
    for message in reversed(episode.messages):
        said = [_gist(action) for action in actions_of(message)]
        is_own = message.role == "assistant" and bool(steps) and steps[-1] in said
        own.append(is_own)
        if is_own:
            for action in reversed(said):
                if steps and action == steps[-1]:
                    steps.pop()
    return own[::-1]


def query_of(episode: Episode) -> str:
    """The user's last message before the agent's first. Earlier ones are worked examples, or a task's history."""
    own = agents_own(episode)
    opening = episode.messages[: own.index(True)] if any(own) else episode.messages
    return next((message.content for message in reversed(opening) if message.role == "user"), "")


def _gist(action: Action) -> object:
    return action.text if isinstance(action, Reply) else (action.id, action.name)


def split(turns: Sequence[Turn]) -> Iterator[TaughtBranch]:
    """The main branch and then the others. Each reply that was received is the own of exactly one."""
    main, told = main_branch(turns), set[int]()
    for path in sorted(branches(turns), key=lambda path: path != main):
        yield TaughtBranch(*conversation(turns, path), [turns[n].sampled and n not in told for n in path[1:]])
        told.update(path)


def branches_of(episode: Episode) -> list[TaughtBranch]:
    """Only a harness's episode has more than one."""
    return list(split(episode.turns)) or [TaughtBranch(episode.tools, episode.messages, agents_own(episode))]


def as_record(messages: Sequence[Message], limit: int, numbered: Sequence[bool] = ()) -> str:
    """For a model to read: a JSON line for each message, so that no text can pose as another speaker or the prompt.

    A tool's result keeps `limit` characters, from its two ends. The `numbered` messages are counted from 0.
    """
    lines = []
    for place, message in enumerate(messages):
        text = message.content
        if message.role == "tool" and len(text) > limit:
            text = f"{text[: limit // 2]} [...] {text[-limit // 2 :]}"
        line: dict[str, object] = {"reply": sum(numbered[:place])} if numbered and numbered[place] else {}
        if text or not message.tool_calls:
            line["rejected" if message.rejected else message.role] = text
        if message.tool_calls:
            line["calls"] = [{c.name: c.malformed.text if c.malformed else c.arguments} for c in message.tool_calls]
        lines.append(json.dumps(line, ensure_ascii=False).replace("</", "<\\/"))
    return "\n".join(lines)


def to_chat(messages: Sequence[Message], tools: Sequence[ToolSpec], taught: Sequence[bool]) -> dict[str, Any]:
    """To the last reply that is taught. Other replies have weight 0."""
    chats = [
        message.to_chat() | ({"weight": 0} if message.role == "assistant" and not learnt else {})
        for message, learnt in zip(messages, taught, strict=True)
    ]
    return {"messages": chats[: len(taught) - taught[::-1].index(True)], "tools": [tool.to_chat() for tool in tools]}


def to_sft(episode: Episode) -> list[dict[str, Any]]:
    """Each branch in Chat Completions form."""
    branches = (branch for branch in branches_of(episode) if any(branch.taught))
    return [{"task": episode.task} | to_chat(branch.messages, branch.tools, branch.taught) for branch in branches]
