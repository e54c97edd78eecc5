"""Asking a designer for a cause's title in the domain's words, and for the line of the policy that it breaks."""

import json
import logging

from forkyard import prompts
from forkyard.core.episodes import Episode, Reply
from forkyard.core.errors import ContextOverflow
from forkyard.core.explanations import ModelWording
from forkyard.core.records import Record
from forkyard.core.text import encodable, shorten
from forkyard.experiment.designer import Designer, Unreadable
from forkyard.rollout.export import query_of
from forkyard.rollout.store import Store
from forkyard.scores.causes import Cause, read_causes

log = logging.getLogger("forkyard")
MOST_NAMED = 10


class _Wording(Record):
    title: str
    policy_line: str | None = None


async def name_causes(designer: Designer, store: Store) -> None:
    for cause in read_causes(store).causes[:MOST_NAMED]:
        episodes = [store.get(example.task, example.attempt) for example in cause.examples]
        policy = "\n\n".join(message.content for message in episodes[0].messages if message.role == "system")
        prompt = prompts.render("cause", instructions=policy, title=cause.title, examples=_examples(cause, episodes))
        try:
            answer = await designer.ask(prompt, _Wording)
        except (Unreadable, ContextOverflow) as error:
            log.warning("the designer gave no title for %r: %s", cause.title, error)
            continue
        line = _plain(answer.policy_line or "")
        quoted = line if line and line in _plain(policy) else None  # a line that it made up is left out
        title = shorten(_plain(answer.title), 160)
        store.set_wording(cause.key, ModelWording(model=designer.settings.name, title=title, policy_line=quoted))


def _plain(text: str) -> str:
    return encodable(" ".join(text.split()))


def _examples(cause: Cause, episodes: list[Episode]) -> str:
    lines = []
    for example, episode in zip(cause.examples, episodes, strict=True):
        query = query_of(episode)
        events: list[object] = [{"user": query}]
        for step in episode.steps:
            action, answer = step.action, shorten(step.observation.text, 600)
            if isinstance(action, Reply):
                events.append({"step": step.turn, "agent": shorten(action.text, 600), "user": answer})
            else:
                events.append({"step": step.turn, "tool": action.name, "arguments": action.arguments, "result": answer})
        lines.append(json.dumps({"conversation": events, "repair": example.text}, ensure_ascii=False))
    return "\n".join(lines)
