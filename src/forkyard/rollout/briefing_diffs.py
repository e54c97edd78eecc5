"""How the instructions and the tools that the agent read differ between two runs."""

from collections.abc import Iterator
from difflib import unified_diff
from pathlib import Path

from forkyard.core.episodes import Episode
from forkyard.rollout.store import Store, read_run


def briefing_diffs(before: Path, after: Path) -> dict[str, str]:
    """At the first task that both graded. They come from episodes, so they show an application's own prompt too."""
    with read_run(before) as earlier, read_run(after) as later:
        for task in earlier.manifest.tasks:
            old, new = _first_graded(earlier, task.id), _first_graded(later, task.id)
            if old and new:
                pairs = zip(_texts(old), _texts(new), strict=True)
                return {name: found for (name, was), (_, now) in pairs if (found := diff(name, was, now))}
    return {}


def diff(name: str, was: str, now: str) -> str:
    return "\n".join(unified_diff(was.splitlines(), now.splitlines(), f"a/{name}", f"b/{name}", lineterm=""))


def _first_graded(store: Store, task: str) -> Episode | None:
    graded = (store.get(task, attempt) for attempt, outcome in store.outcomes(task).items() if outcome != "error")
    return next((episode for episode in graded if episode.messages), None)


def _texts(episode: Episode) -> Iterator[tuple[str, str]]:
    yield "policy.md", "\n\n".join(message.content for message in episode.messages if message.role == "system")
    described = []
    for tool in sorted(episode.tools, key=lambda tool: tool.name):
        described += [f"# {tool.name}", tool.description]
        for name, schema in tool.parameters.get("properties", {}).items():
            if isinstance(schema, dict) and schema.get("description"):
                described.append(f"- {name}: {schema['description']}")
    yield "tools.md", "\n".join(described)
