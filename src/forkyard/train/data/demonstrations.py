"""What a supervised stage imitates: the tasks' solutions, a run's passes, or a file of conversations."""

import random
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from forkyard.agents.builtin import SolutionAgent
from forkyard.core.episodes import Briefing, Episode, Outcome
from forkyard.core.errors import BadInput
from forkyard.core.protocols import World
from forkyard.core.text import listed
from forkyard.experiment.held_out import HeldOut
from forkyard.models.codec import Codec
from forkyard.models.settings import ModelSettings
from forkyard.rollout.config import RolloutConfig
from forkyard.rollout.export import agents_own, branches_of
from forkyard.rollout.runner import Runner
from forkyard.rollout.store import FILE, Store, read_run
from forkyard.train.data.conversations import Conversation, read_conversations
from forkyard.train.data.samples import TrainingSample, as_context, to_samples
from forkyard.train.data.tasks import TrainingTasks
from forkyard.train.recipes.methods import Imitation, Sft
from forkyard.train.recipes.recipe import Recipe


@dataclass
class Demonstrations:
    conversations: list[Conversation] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)
    from_failures: int = 0


async def gather(recipe: Recipe, stage: Sft, world: World, tasks: TrainingTasks) -> Demonstrations:
    found = Demonstrations()
    path = Path(stage.data)
    if stage.data == "solutions":
        config = RolloutConfig(SolutionAgent(tasks.train), max_steps=1000)
        _add(found, [await Runner(world).rollout(task, 0, config) for task in tasks.train], own_ids=False)
    elif path.is_dir() or path.name == FILE:
        found = passes_in(path, recipe, stage, tasks)
    else:
        found.conversations = list(read_conversations(path, found.left_out))
        _refuse_leaks(found.conversations, tasks)
    if not found.conversations:
        raise BadInput(f"{stage.data}: there is no passing conversation on a training task to learn from")
    narrow(found, recipe, stage, tasks)
    return found


def passes_in(run: Path, recipe: Recipe, stage: Imitation, tasks: TrainingTasks) -> Demonstrations:
    found = Demonstrations()
    with read_run(run) as store:
        model = store.manifest.plan.model
        episodes = _allowed(store, "pass", stage, tasks, found.left_out)
        outcomes = Counter(outcome for task in store.manifest.tasks for outcome in store.outcomes(task.id).values())
        found.left_out.update(not_passing=0 if stage.credit or stage.repairs else outcomes["fail"])
        found.left_out.update(in_error=outcomes["error"])
        _add(found, episodes, own_ids=bool(model and _encoding_of(model) == _encoding_of(recipe.model)))
    return found


def failures_in(run: Path, stage: Imitation, tasks: TrainingTasks, left_out: Counter[str]) -> list[tuple[str, int]]:
    """Those in which the agent said anything."""
    with read_run(run) as store:
        return [(e.task, e.attempt) for e in _allowed(store, "fail", stage, tasks, left_out) if any(agents_own(e))]


def add_rising(found: Demonstrations, run: Path, rises: Mapping[tuple[str, int], Sequence[bool]]) -> None:
    """Failed episodes, of which only the replies that rise are taught. What came before stays as context."""
    with read_run(run) as store:
        for (task, attempt), rising in rises.items():
            branch = branches_of(store.get(task, attempt))[0]
            marks = iter(rising)
            taught = [own and next(marks, False) and fit for own, fit in zip(branch.own, branch.taught, strict=True)]
            if not any(taught):
                found.left_out["never_rising"] += 1
                continue
            end = len(taught) - taught[::-1].index(True)
            messages = [message.model_copy(update={"tokens": None}) for message in branch.messages[:end]]
            found.conversations.append(
                Conversation(f"task {task}, attempt {attempt}", messages, branch.tools, taught[:end], task)
            )
            found.from_failures += 1


def _allowed(
    store: Store, outcome: Outcome, stage: Imitation, tasks: TrainingTasks, left_out: Counter[str]
) -> Iterator[Episode]:
    held = HeldOut(tasks.barred)
    for task in store.manifest.tasks:
        attempts = [attempt for attempt, found in store.outcomes(task.id).items() if found == outcome]
        if held.why(task):
            left_out["held_out"] += len(attempts)
            continue
        episodes = [store.get(task.id, attempt) for attempt in attempts]
        unsound = sum(not episode.trainable for episode in episodes)
        if unsound:
            episodes = [episode for episode in episodes if episode.trainable]
            left_out["untrusted"] += unsound
        if stage.clean:
            episodes = [episode for episode in episodes if _well_formed(episode)]
            left_out["with_bad_calls"] += len(attempts) - unsound - len(episodes)
        if stage.shortest and outcome == "pass" and episodes:
            left_out["longer"] += len(episodes) - 1
            episodes = [min(episodes, key=_length)]
        yield from episodes


def _well_formed(episode: Episode) -> bool:
    return not any(
        call.malformed or call.name not in {tool.name for tool in branch.tools}
        for branch in branches_of(episode)
        for message in branch.messages
        for call in message.tool_calls
    )


def _length(episode: Episode) -> tuple[int, int]:
    """In replies, and then in characters."""
    own = [message for message, said in zip(episode.messages, agents_own(episode), strict=True) if said]
    return len(own), sum(len(message.content) + len(str([c.arguments for c in message.tool_calls])) for message in own)


def narrow(found: Demonstrations, recipe: Recipe, stage: Imitation, tasks: TrainingTasks) -> None:
    """Keep only as many conversations as the stage's `limit` and `per_tag` allow."""
    if stage.limit or stage.per_tag:
        kept = _mixed(found.conversations, tasks, recipe.seed, stage.per_tag)[: stage.limit]
        found.left_out["over_limit"] = len(found.conversations) - len(kept)
        found.conversations = kept


def _encoding_of(model: ModelSettings) -> object:
    """All that decides the token ids in which a model writes a conversation."""
    return Path(model.model).expanduser().resolve(), model.call_format, model.thinking, model.extra_body


def _add(found: Demonstrations, episodes: Iterable[Episode], own_ids: bool) -> None:
    for episode in episodes:
        if episode.outcome != "pass" or not episode.trainable:
            found.left_out["untrusted" if episode.outcome == "pass" else "not_passing"] += 1
            continue
        place = f"task {episode.task}, attempt {episode.attempt}"
        for branch in branches_of(episode):
            taught = branch.taught
            if any(taught):
                messages = [m if own_ids else m.model_copy(update={"tokens": None}) for m in branch.messages]
                found.conversations.append(Conversation(place, messages, branch.tools, taught, episode.task))
            else:
                found.left_out["empty_branches"] += 1


def _refuse_leaks(conversations: Sequence[Conversation], tasks: TrainingTasks) -> None:
    """A harness puts messages before the query, and words around it.

    A query gives nothing away where it is a training task's too, as a greeting may be, or a part of one.
    """

    def plain(text: str) -> str:
        return " ".join(text.casefold().split())

    def words(text: str) -> str:
        return rf"(?<![a-z0-9]){re.escape(text)}(?![a-z0-9])"

    common = {plain(task.query) for task in tasks.train}
    ids = {task.id for task in tasks.barred}
    queries = {plain(task.query): task.id for task in tasks.barred if plain(task.query) not in common}
    queries.pop("", None)

    @cache
    def quoted(text: str) -> str | None:
        for query in (query for query in queries if query in text):
            rest = text
            for longer in sorted((own for own in common if query in own and own in text), key=len, reverse=True):
                rest = re.sub(words(longer), "\n", rest)
            if re.search(words(query), rest):
                return queries[query]
        return None

    leaks = []
    for place, messages, _, taught, named in conversations:
        openings = (plain(message.content) for message in messages[: taught.index(True)] if message.role == "user")
        task = named if named in ids else next(filter(None, map(quoted, openings)), None)
        if task:
            leaks.append(f"{place}: task {task}")
    if leaks:
        raise BadInput(listed("these conversations are of evaluation tasks, and must not be trained on:", leaks))


def _mixed(
    conversations: Sequence[Conversation], tasks: TrainingTasks, seed: int, most: int | None
) -> list[Conversation]:
    """Shuffled, with the tasks' first tags taking turns, so that a few still show every kind."""
    kinds = {task.id: task.tags[:1] for task in tasks.train}
    seen = Counter[object]()
    ranked = []
    for conversation in random.Random(seed).sample(conversations, len(conversations)):
        kind = kinds.get(conversation.task or "")
        seen[kind] += 1
        ranked.append((seen[kind], conversation))
    return [conversation for rank, conversation in sorted(ranked, key=lambda pair: pair[0]) if rank <= (most or rank)]


def encode(
    found: Demonstrations, codec: Codec, briefing: Briefing, budget: int, drop_long: bool = False
) -> list[list[TrainingSample]]:
    """The samples of each conversation. One with the world's instructions gets its examples, as in play."""
    encoded, fitting, long = [], [], []
    for conversation in found.conversations:
        place, messages, tools, taught, _ = conversation
        if not any(message.tokens for message in messages):
            if briefing.instructions and (messages[0].role, messages[0].content) == ("system", briefing.instructions):
                messages = [briefing.messages()[0], *messages[1:]]
            messages = codec.transcribe(messages, tools, briefing.keep_images)
        samples = to_samples(m if own else as_context(m) for m, own in zip(messages, taught, strict=True))
        length = max(len(sample.ids) for sample in samples)
        if length > budget:
            long.append(f"{place}: {length:,} tokens")
        else:
            encoded.append(samples)
            fitting.append(conversation)
    if long and not (drop_long and encoded):
        raise BadInput(listed(f"these conversations are over the budget of {budget:,} tokens (max_sequence):", long))
    found.conversations = fitting
    found.left_out["too_long"] = len(long)
    return encoded
