"""Explaining one failed episode."""

import json
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass

from forkyard.agents.builtin import IdleAgent
from forkyard.agents.registry import load_agent
from forkyard.analysis.explain import guesses, rows, twins
from forkyard.analysis.explain.alignment import CallAlignment, calls_in, conduct_edits
from forkyard.analysis.explain.edits import AtomicEdit, CandidateRepair, closing_index
from forkyard.analysis.explain.lookups import Lookups
from forkyard.analysis.explain.mistakes import RepairReader, from_verdict
from forkyard.analysis.explain.references import References, writes_of
from forkyard.analysis.explain.search import EditSearch, Repair
from forkyard.analysis.explain.sentences import sentence
from forkyard.analysis.explain.sources import AgentView
from forkyard.analysis.explain.tracing import whole_edits, with_values
from forkyard.core.episodes import Episode, Exchange
from forkyard.core.explanations import NOT_TRIED, Explained, RepairedCall
from forkyard.core.messages import ToolCall
from forkyard.core.protocols import World
from forkyard.core.tasks import Task
from forkyard.core.text import shorten
from forkyard.rollout.config import RolloutConfig, open_config
from forkyard.rollout.edited import Move, moves_of
from forkyard.rollout.keys import KeyMap
from forkyard.rollout.playback import without_chance
from forkyard.rollout.runner import Runner
from forkyard.rollout.store import Store
from forkyard.worlds.replay import difference, renamed_in_text

MOST_REPLAYS, MOST_SLOW_REPLAYS = 200, 24  # of one episode; the second where each starts a program or a sandbox
LESS = "only dropping steps can be tried in this kind of world, and that did not help"


class Explainer:
    """Get one from `open_explainer`."""

    def __init__(self, world: World, store: Store, stack: AsyncExitStack, quick: bool) -> None:
        self._runner, self._store, self._stack, self._quick = Runner(world), store, stack, quick
        self._plan, self._free_form = store.manifest.plan, world.traits.free_form
        self._bare = RolloutConfig(IdleAgent(), seed=self._plan.seed)
        self._application: RolloutConfig | None = None
        self.references = References(self._runner, store, self._bare)

    async def explain(self, task: Task, episode: Episode) -> Explained:
        """A repair that the run holds is not sought again. What is found stays in the run."""
        stored = next(self._store.explained(task.id, episode.attempt), None)
        if stored and (stored.edits or stored.reason == LESS or self._quick):
            return stored
        config = await self._config(task) if episode.own_tools and not self._quick else self._bare
        study = _EpisodeStudy(self._runner, config, self.references, task, episode, moves_of(episode))
        slow = self._free_form or episode.own_tools
        found = study.unrepaired(NOT_TRIED) if slow and self._quick else await study.explain(slow)
        # JSON has no NaN, which an agent in Python can pass as an argument.
        found = Explained.model_validate(json.loads(json.dumps(found.model_dump()), parse_constant=str))
        self._store.set_explained(found)
        return found

    async def _config(self, task: Task) -> RolloutConfig:
        if self._application is None:
            agent, _ = load_agent(self._plan.agent, [task])
            self._application = await self._stack.enter_async_context(open_config(self._plan, agent, {}))
        return self._application


@asynccontextmanager
async def open_explainer(world: World, store: Store, quick: bool = False) -> AsyncIterator[Explainer]:
    """`store` must be open for writing. `quick` makes no replay that starts an application or a sandbox."""
    async with AsyncExitStack() as stack:
        explainer = Explainer(world, store, stack, quick)
        async with aclosing(explainer.references):
            yield explainer


@dataclass
class _EpisodeStudy:
    runner: Runner
    config: RolloutConfig
    references: References
    task: Task
    episode: Episode
    moves: Sequence[Move]
    replays: int = 0

    async def explain(self, slow: bool) -> Explained:
        obstacle = await self._obstacle()
        if obstacle:
            return self.unrepaired(obstacle)
        free_form = self.runner.world.traits.free_form
        references = [] if free_form else await self._references()
        search = EditSearch(self.moves, self._replay, MOST_SLOW_REPLAYS if slow else MOST_REPLAYS)
        repair = await search.smallest(self._sources(references))
        if not (repair or free_form):
            repair = await search.smallest([self._from_rows()])
        if not (repair or references):
            repair = await search.smallest([self._guessed()]) or await search.smallest([self._drops()])
        if repair:
            return await self._described(repair, references)
        if free_form:
            return self.unrepaired(LESS)
        if not references:
            return self.unrepaired("the task has no solution to compare with, and no attempt at it passed")
        return self.unrepaired(f"no edit that was tried makes it pass, in {self.replays} replays")

    def unrepaired(self, reason: str) -> Explained:
        step, mistakes = from_verdict(self.episode, self.moves)
        return Explained(
            task=self.task.id,
            attempt=self.episode.attempt,
            step=step,
            mistakes=tuple(mistakes),
            reason=reason,
            replays=self.replays,
        )

    async def _replay(self, moves: Sequence[Move]) -> Episode:
        self.replays += 1
        return await self.runner.replay_edited(self.task, self.episode, moves, self.config)

    async def _obstacle(self) -> str | None:
        """Why no replay could prove anything. As it was, the episode must go as it did, and fail."""
        episode = self.episode
        if episode.unrecorded:
            return "a harness worked in the task's own sandbox, so its steps cannot be replayed"
        if episode.ended_by == "hang":
            return "a call hung, and would hang in each replay"
        again = await self._replay(self.moves)
        if again.error:
            cause = shorten(again.error.message.partition("\n")[0], 300)
            if episode.own_tools:
                return f"the application does not replay (is this the folder in which `eval` ran?): {cause}"
            return f"the world does not replay: {cause}"
        if again.outcome == "pass":
            assert episode.verdict
            if any(check.kind == "rubric" and check.passed is False for check in episode.verdict.checks):
                return "only a rubric failed, which takes a judge to answer again"
            return "the world does not replay the same way: the episode passes now; `forkyard regrade` grades it again"
        if self.runner.world.traits.free_form:  # whose output has times and process numbers in it
            return None
        then = [move.recorded for move in self.moves if move.recorded]
        turns = [move.turn for move in self.moves if move.recorded]
        return next(_departures(turns, then, [one for step in again.steps for one in step.below]), None)

    async def _references(self) -> list[Sequence[Exchange]]:
        solution, offered = await self.references.solution(self.task), {tool.name for tool in self.episode.tools}
        needed = {one.action.name for one in solution or () if isinstance(one.action, ToolCall)}
        usable = solution is not None and (needed <= offered or not self.episode.own_tools)
        found = [_without_opening(solution or [], self.episode.opening)] if usable else []
        return [*found, *self.references.passes(self.task.id)]

    def _sources(self, references: Sequence[Sequence[Exchange]]) -> Iterator[Iterable[CandidateRepair]]:
        assert self.episode.verdict
        distinct = {writes_of(reference): reference for reference in reversed(references)}
        for reference in references:
            if distinct[writes_of(reference)] is reference:
                yield CallAlignment(self.moves, reference, self.task, self.episode.verdict).candidates()
        if references:
            yield twins.candidates(self.moves, self._conduct())

    def _conduct(self) -> list[AtomicEdit]:
        assert self.episode.verdict
        return conduct_edits(self.moves, self.task, self.episode.verdict)

    def _from_rows(self) -> Iterator[CandidateRepair]:
        assert self.episode.verdict
        return rows.candidates(self.moves, self.episode.verdict.differences, self.references.examples, self._conduct())

    def _guessed(self) -> Iterator[CandidateRepair]:
        assert self.episode.verdict
        differences = self.episode.verdict.differences
        if differences and not self.runner.world.traits.free_form:
            tools = [tool for tool in self.episode.tools if tool.name not in self.task.never]
            yield from guesses.candidates(self.moves, differences, tools, next(self._from_rows()).edits)

    def _drops(self) -> Iterator[CandidateRepair]:
        """All that came after some point, and then each call alone, from the last back."""
        conduct, end = self._conduct(), closing_index(self.moves)
        drops = [AtomicEdit("drop", index) for index, _ in calls_in(self.moves) if index != end]
        yield CandidateRepair(conduct)
        for count in range(1, len(drops) + 1):
            yield CandidateRepair(list(dict.fromkeys([*conduct, drops[-count]])))
            if count.bit_count() == 1:
                yield CandidateRepair(list(dict.fromkeys([*conduct, *drops[-count:]])))

    async def _described(self, repair: Repair, references: Sequence[Sequence[Exchange]]) -> Explained:
        episode, ran = self.episode, repair.episode.exchanges
        known = [*episode.exchanges, *(exchange for reference in references for exchange in reference)]
        view, lookups = (
            AgentView(episode, self.task),
            Lookups(episode, known, None if episode.own_tools else self._replay),
        )
        edits = []
        for placed in whole_edits(self.moves, repair):
            edit = await with_values(placed, view, lookups, ran)
            edits.append(placed._replace(edit=edit.model_copy(update={"text": sentence(edit, placed)})))
        mistakes = tuple(RepairReader(episode, self.task, self.moves, edits).mistakes())
        calls = (exchange.action for exchange in ran if isinstance(exchange.action, ToolCall))
        assert repair.episode.verdict
        return Explained(
            task=self.task.id,
            attempt=episode.attempt,
            step=edits[0].edit.step,
            edits=tuple(placed.edit for placed in edits),
            calls=tuple(RepairedCall(tool=call.name, arguments=call.arguments) for call in calls),
            call_steps=tuple(s.turn for s in repair.episode.steps for e in s.below if isinstance(e.action, ToolCall)),
            mistakes=mistakes or tuple(from_verdict(episode, self.moves)[1]),
            unchecked=repair.episode.verdict.unchecked,
            replays=self.replays,
        )


def _without_opening(solution: Sequence[Exchange], opening: Sequence[Exchange]) -> list[Exchange]:
    """Calls that a layer made for the agent are made again in each replay."""
    rest = list(solution)
    for made in opening:
        alike = (one for one in rest if writes_of([one]) == writes_of([made]))
        if twin := next(alike, None):
            rest.remove(twin)
    return rest


def _departures(turns: Sequence[int], recorded: Sequence[Exchange], replayed: Sequence[Exchange]) -> Iterator[str]:
    """Times and generated keys may differ."""
    keys = KeyMap()
    for turn, then, now in zip(turns, recorded, replayed, strict=False):
        keys.learn(then, now)
        renamed = {old: new for old, new in keys.renamed.items() if old != str(new)}
        was, text = renamed_in_text(then.observation.text, renamed), now.observation.text
        if not now.observation.says(then.observation.text) and without_chance(was) != without_chance(text):
            yield difference(f"step {turn}", then.observation, now.observation) or ""
