"""With a designer model: it reads episodes, proposes layers, and hears what came of each."""

import json
from collections.abc import Awaitable, Callable, Sequence

from pydantic import ValidationError

from forkyard import prompts
from forkyard.core.episodes import Episode
from forkyard.core.errors import ContextOverflow
from forkyard.core.messages import Message
from forkyard.core.records import explain
from forkyard.core.text import shorten
from forkyard.experiment.designer import Designer, read_object, trajectory
from forkyard.improve.reshape.records import Aim, Candidate, Trial

Try = Callable[[Candidate | str], Awaitable[tuple[Trial, Sequence[Episode]]]]  # text is why a reply cannot be read


async def converse(
    designer: Designer, attempt: Try, bare: Trial, episodes: Sequence[Episode], aim: Aim, calls: int
) -> None:
    """`attempt` ends the conversation by raising. `calls` is the length of the solution."""
    instructions = "\n\n".join(m.content for m in episodes[0].messages if m.role == "system")
    prompt = prompts.render(
        "reshape",
        low=f"{aim.low:.0%}",
        high=f"{aim.high:.0%}",
        instructions=json.dumps(shorten(instructions, 8000), ensure_ascii=False),
        tools="\n".join(tool.model_dump_json() for tool in episodes[0].tools),
        calls=str(calls),
        outcome=_outcome(bare, episodes),
    )
    messages = [Message(role="user", content=prompt)]
    while True:
        try:
            reply = await designer.ask(messages)
        except ContextOverflow:
            if len(messages) <= 3:
                await attempt("the prompt does not fit the designer's model")
                return
            del messages[1:3]
            continue
        trial, episodes = await attempt(_read(reply))
        feedback = prompts.render("reshape_again", outcome=_outcome(trial, episodes))
        messages += [Message(role="assistant", content=reply or "(nothing)"), Message(role="user", content=feedback)]


def _read(reply: str) -> Candidate | str:
    try:
        candidate = Candidate.model_validate({k: v for k, v in read_object(reply).items() if k != "reason"})
    except ValidationError as error:
        return f"the reply cannot be read: {explain(error, Candidate.model_fields)}"
    except ValueError as error:
        return f"the reply is not a JSON object: {error}"
    return candidate if candidate.layers or candidate.start else "the reply changes nothing"


def _outcome(trial: Trial, episodes: Sequence[Episode]) -> str:
    if trial.decision == "rejected":
        return f"Rejected: {trial.reason}"
    wins, losses = ([e for e in episodes if e.outcome == outcome] for outcome in ("pass", "fail"))
    shown = [*sorted(wins, key=lambda episode: len(episode.steps))[:1], *losses[:2]]
    summary = f"The agent passed {len(wins)} of {len(episodes)} attempts: {trial.decision.replace('_', ' ')}."
    return "\n\n".join([summary, *(f"<episode>\n{trajectory(episode)}\n</episode>" for episode in shown)])
