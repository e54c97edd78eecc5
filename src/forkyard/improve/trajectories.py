"""Episodes as text for the designer to read."""

import json

from forkyard.core.episodes import Episode, Reply
from forkyard.core.text import shorten
from forkyard.improve.evidence import Evidence
from forkyard.rollout.export import altered, query_of

_HEAD, _TAIL = 6, 14  # steps of a long episode
_CAUSES, _EPISODES = 6, 2  # the second of each cause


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
    if reason and episode.verdict and episode.verdict.failed:
        end["because"] = episode.verdict.reason
    query = query_of(episode)
    return "\n".join(json.dumps(e, ensure_ascii=False) for e in [{"user says": shorten(query, 2000)}, *events, end])


def failures_by_cause(evidence: Evidence) -> str:
    """The commonest causes, each with some of its episodes and their repairs. No episode is shown twice."""
    wanted = {(one.task, one.attempt) for cause in evidence.causes[:_CAUSES] for one in cause.examples}
    failures = {(e.task, e.attempt): (e, found) for e, found in evidence.failures() if (e.task, e.attempt) in wanted}
    parts = []
    for cause in evidence.causes[:_CAUSES]:
        parts.append(json.dumps({"cause": cause.title, "attempts": cause.episodes}, ensure_ascii=False))
        for example in cause.examples[:_EPISODES]:
            if (example.task, example.attempt) in failures:
                episode, found = failures.pop((example.task, example.attempt))
                repair = [f"At step {edit.step}: {shorten(edit.text, 600)}" for edit in found.edits] or "none was found"
                shown = trajectory(episode, reason=not found.edits)
                parts.append(f"{shown}\n{json.dumps({'repair': repair}, ensure_ascii=False)}")
    return "\n\n".join(parts)
