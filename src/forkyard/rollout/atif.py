"""Conversations in Harbor's Agent Trajectory Interchange Format."""

from collections.abc import Sequence
from typing import Any

from forkyard.core.episodes import Episode
from forkyard.core.turns import Turn, main_branch
from forkyard.core.version import __version__
from forkyard.rollout.export import TaughtBranch, agents_own, split

VERSION = "ATIF-v1.8"
Json = dict[str, Any]


def to_atif(episode: Episode, agent: str, model: str | None) -> Json | None:
    """None if nothing was said. The format has no reward, so the outcome is in `extra`."""
    name, about = f"{episode.task}/{episode.attempt}", {"name": episode.agent or agent, "model_name": model}
    if main_branch(episode.turns):
        trajectory = of_turns(episode.turns, name, about)
    elif episode.messages:
        trajectory = _trajectory(TaughtBranch(episode.tools, episode.messages, agents_own(episode)), name, about)
    else:
        return None
    reward = None if episode.error else float(episode.outcome == "pass")
    return trajectory | {
        "extra": {"task": episode.task, "attempt": episode.attempt, "outcome": episode.outcome, "reward": reward}
    }


def of_turns(turns: Sequence[Turn], name: str, about: Json) -> Json:
    """The main branch, with the others as its subagents. What a branch shares with an earlier one is copied context."""
    written = [_trajectory(branch, f"{name}/{n}" if n else name, about) for n, branch in enumerate(split(turns))]
    return written[0] | ({"subagent_trajectories": written[1:]} if written[1:] else {})


def _trajectory(branch: TaughtBranch, id: str, about: Json) -> Json:
    tools, messages, own = branch
    steps: list[Json] = []
    for message, said in zip(messages, own, strict=True):
        if message.role == "tool" and steps and steps[-1]["source"] == "agent":
            called = any(call["tool_call_id"] == message.tool_call_id for call in steps[-1].get("tool_calls", ()))
            result = {"source_call_id": message.tool_call_id if called else None, "content": message.content}
            steps[-1].setdefault("observation", {"results": []})["results"].append(result)
            continue
        source = {"assistant": "agent", "tool": "system"}.get(message.role, message.role)
        step: Json = {"step_id": len(steps) + 1, "source": source, "message": message.content}
        if message.reasoning:
            step["reasoning_content"] = message.reasoning
        if source == "agent" and not said:
            step["is_copied_context"] = True
        for call in message.tool_calls:
            broken = {"extra": {"malformed": call.malformed.text}} if call.malformed else {}
            made = {"tool_call_id": call.id, "function_name": call.name, "arguments": call.arguments, **broken}
            step.setdefault("tool_calls", []).append(made)
        tokens = message.tokens
        if tokens and said:
            sampled = {"completion_token_ids": tokens.sampled, "logprobs": tokens.logprobs}
            step["metrics"] = {"completion_tokens": len(tokens.sampled), **sampled}
        steps.append(step)
    agent = about | {"version": f"forkyard {__version__}", "tool_definitions": [tool.to_chat() for tool in tools]}
    images = sum(len(message.images) for message in messages)
    notes = {"notes": f"Images left out: {images}."} if images else {}
    return {"schema_version": VERSION, "session_id": id, "trajectory_id": id, "agent": agent, "steps": steps, **notes}


def failed(trajectory: Json) -> bool:
    """By its outcome or, if it has none, its reward. A recording has neither."""
    extra = trajectory.get("extra") or {}
    return extra.get("outcome") in ("fail", "error") or (extra.get("outcome") != "pass" and extra.get("reward") == 0)


def to_chats(trajectory: Json) -> list[Json]:
    """It and its subagents as Chat Completions conversations. What is copied or garbled has weight 0."""
    messages: list[Json] = []
    for step in trajectory["steps"]:
        calls = step.get("tool_calls") or []
        message = {"role": {"agent": "assistant"}.get(step["source"], step["source"]), "content": step["message"]}
        if step["source"] == "agent":
            garbled = any("malformed" in (call.get("extra") or {}) for call in calls) or not (calls or step["message"])
            functions = [
                {"id": c["tool_call_id"], "function": {"name": c["function_name"], "arguments": c["arguments"]}}
                for c in calls
            ]
            weight = int(not (garbled or step.get("is_copied_context")))
            message |= {"tool_calls": functions, "reasoning_content": step.get("reasoning_content"), "weight": weight}
        messages.append(message)
        for result in (step.get("observation") or {}).get("results", ()):
            id = result.get("source_call_id")
            messages.append(
                {"role": "tool" if id or calls else "user", "tool_call_id": id, "content": result.get("content")}
            )
    extra = {key: value for key, value in (trajectory.get("extra") or {}).items() if key == "task"}
    others = [chat | extra for other in trajectory.get("subagent_trajectories") or () for chat in to_chats(other)]
    return [{"messages": messages, "tools": trajectory["agent"].get("tool_definitions"), **extra}, *others]
