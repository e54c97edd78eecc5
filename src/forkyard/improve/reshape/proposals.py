"""With a designer model: it reads episodes, proposes layers, and hears what came of each."""

import json
from collections.abc import Awaitable, Callable, Sequence

from forkyard import prompts
from forkyard.core.episodes import Episode
from forkyard.core.errors import ContextOverflow
from forkyard.core.text import shorten
from forkyard.experiment.designer import Designer, Unreadable
from forkyard.improve.reshape.records import Aim, Candidate, Trial
from forkyard.improve.trajectories import trajectory

Try = Callable[[Candidate | str], Awaitable[tuple[Trial, Sequence[Episode]]]]  # text is why a reply cannot be read


class _Proposal(Candidate):
    reason: object = None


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
    dialogue = designer.dialogue(prompt)
    while True:
        try:
            proposal = await dialogue.answer(_Proposal)
        except ContextOverflow:
            await attempt("the prompt does not fit the designer's model")
            return
        except Unreadable as error:
            trial, episodes = await attempt(str(error))
        else:
            candidate = Candidate(layers=proposal.layers, start=proposal.start, solution=proposal.solution)
            trial, episodes = await attempt(
                candidate if candidate.layers or candidate.start else "the reply changes nothing"
            )
        dialogue.tell(prompts.render("reshape_again", outcome=_outcome(trial, episodes)))


def _outcome(trial: Trial, episodes: Sequence[Episode]) -> str:
    if trial.decision == "rejected":
        return f"Rejected: {trial.reason}"
    wins, losses = ([e for e in episodes if e.outcome == outcome] for outcome in ("pass", "fail"))
    shown = [*sorted(wins, key=lambda episode: len(episode.steps))[:1], *losses[:2]]
    summary = f"The agent passed {len(wins)} of {len(episodes)} attempts: {trial.decision.replace('_', ' ')}."
    return "\n\n".join([summary, *(f"<episode>\n{trajectory(episode)}\n</episode>" for episode in shown)])
