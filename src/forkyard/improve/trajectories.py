"""An episode as text for the designer to read."""

import json

from forkyard.core.episodes import Episode, Reply
from forkyard.core.text import shorten
from forkyard.rollout.export import altered

_HEAD, _TAIL = 6, 14  # steps of a long episode


def trajectory(episode: Episode, reason: bool = True) -> str:
    """A JSON line for each event, so that no text can pose as the prompt. `reason` adds why it failed."""
    events: list[dict[str, object]] = []
    for step in episode.steps:
        action, text = step.action, shorten(step.observation.text, 400)
        if isinstance(action, Reply):
            events.append({"agent says": shorten(action.text, 400)} | ({"user says": text} if text else {}))
            continue
        arguments = shorten(action.to_chat()["function"]["arguments"], 400)
        event: dict[str, object] = {"call": action.name, "arguments": arguments}
        event["rejected" if step.observation.rejected else "result"] = text
        if altered(step):
            event["below the layers"] = [shorten(exchange.observation.text, 400) for exchange in step.below]
        events.append(event)
    if len(events) > _HEAD + _TAIL + 1:
        events[_HEAD:-_TAIL] = [{"steps left out": len(events) - _HEAD - _TAIL}]
    end: dict[str, object] = {"outcome": episode.outcome, "ended by": episode.ended_by}
    if reason and episode.verdict and not episode.verdict.passed:
        end["because"] = episode.verdict.reason
    query = next((message.content for message in episode.messages if message.role == "user"), "")
    return "\n".join(json.dumps(e, ensure_ascii=False) for e in [{"user says": shorten(query, 2000)}, *events, end])
