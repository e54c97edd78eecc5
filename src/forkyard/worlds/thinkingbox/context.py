"""The conversation as a test sees it, in plain data for the test's process."""

from collections.abc import Sequence, Set
from typing import Any

from forkyard.core.episodes import Briefing, Exchange, Reply, Step
from forkyard.worlds.thinkingbox.dataset import TaskScript


def context(
    briefing: Briefing, script: TaskScript, history: Sequence[Exchange], unrun: Set[int], steps: Sequence[Step]
) -> dict[str, Any]:
    """The bare environment never hears the simulated user, whose words come from the steps."""
    answers = (step.observation.text for step in steps for below in step.below if isinstance(below.action, Reply))
    messages = [_text("system", text) for text in (briefing.instructions, script.instructions) if text]
    messages += [*(past.model_dump() for past in script.history), _text("user", briefing.query)]
    pairs: list[dict[str, Any]] = []
    together: list[dict[str, Any]] = []
    for number, exchange in enumerate(history):
        action = exchange.action
        observation = exchange.observation
        if isinstance(action, Reply):
            done = {"is_done": True} if action.text.strip().endswith("<DONE>") else {}
            if action.text:
                messages.append(_text("assistant", action.text, tag="text", **done))
            answer = next(answers, "")
            if answer:
                messages.append(_text("user", answer, is_user_llm=True))
            continue
        if action.position == 0 or not together:
            together = []
            if action.aside:
                messages.append(_text("assistant", action.aside, tag="text"))
            messages.append({"T": "ParallelToolCall", "tool_calls": together})
        call: dict[str, Any] = {"T": "ToolCall", "name": action.name, "arguments": action.arguments, "id": action.id}
        together.append(call)
        if number in unrun:
            continue
        response = {"T": "ToolResponse", "name": action.name, "content": observation.text, "id": action.id}
        pairs.append({"tool_call": call, "tool_response": response})
        if observation.ended_by == "agent":
            call["metadata"] = {"is_end_turn_tool": True}
            continue
        call["metadata"] = {"error": observation.text} if action.malformed else {}
        messages.append(response)
        if observation.direct:
            messages.append(_text("assistant", observation.direct, tag="direct"))
    said = [(m["metadata"].get("tag", "text"), m["content"]) for m in messages if m.get("role") == "assistant"]
    return {
        "messages": messages,
        "tool_calls": pairs,
        "response": next((text for tag, text in reversed(said) if tag == "text"), ""),
        "tool_direct_responses": [text for tag, text in said if tag == "direct"],
    }


def _text(role: str, content: str, **metadata: object) -> dict[str, Any]:
    return {"T": "Text", "role": role, "content": content, "metadata": metadata}
