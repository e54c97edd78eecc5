"""The one place that plays, replays and retries."""

import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from forkyard.agents.builtin import IdleAgent
from forkyard.agents.mixture import Mixture
from forkyard.core.abilities import HostsApplications, KnowsIdle, ability, resumes
from forkyard.core.episodes import Episode, Imported, Role, Step
from forkyard.core.errors import AttemptError, Diverged
from forkyard.core.messages import Message, Usage
from forkyard.core.protocols import Agent, Instance, Model, World
from forkyard.core.recorded import RecordedConversation
from forkyard.core.records import derive
from forkyard.core.tasks import Task
from forkyard.models.judge import ModelJudge
from forkyard.rollout.causes import failure
from forkyard.rollout.config import RolloutConfig
from forkyard.rollout.edited import EditedModel, Move, act_out_moves
from forkyard.rollout.hangs import Hang, HangWatcher, caused_by_call
from forkyard.rollout.log import EpisodeLog, MeteredModel
from forkyard.rollout.playback import Playback, model_replies
from forkyard.rollout.recorder import EpisodeRecorder
from forkyard.rollout.replay import RecordedJudge, RecordedUser, replies
from forkyard.rollout.retracing import act_out, user_messages
from forkyard.worlds import conduct
from forkyard.worlds.replay import difference, divergences

# Hears of each try, and of the earlier one if that was only graded again.
OnTry = Callable[[Episode, Episode | None], None]


@dataclass(frozen=True)
class Start:
    """A stored episode after some of its replies."""

    episode: Episode
    replies: int
    seed: int  # the episode's
    recorder: EpisodeRecorder | None  # alive at that point; None for an agent that must be played back to it


def fork_points(episode: Episode, config: RolloutConfig) -> list[tuple[int, Message]]:
    """The replies that a fork may come after, each with its turn."""
    if resumes(_agent_of(episode, config)):
        return replies(episode)
    return [(reply.turn, reply.message) for reply in model_replies(episode)]


def _agent_of(episode: Episode, config: RolloutConfig) -> Agent:
    return config.agent.agents[episode.agent or ""] if isinstance(config.agent, Mixture) else config.agent


async def _bring_to_end(instance: Instance, episode: Episode) -> list[str]:
    """Says where that went otherwise than in the episode. An application's calls cannot be made without it."""
    host = ability(instance, HostsApplications)
    if episode.own_tools and host:
        host.restore(episode.exchanges)
        return []
    return [one async for one in divergences(HangWatcher(instance), episode.exchanges, keys_of=instance)]


class Runner:
    def __init__(self, world: World, on_open: Callable[[Instance], None] = lambda instance: None) -> None:
        """`on_open` sees each rollout's bare instance, before the layers and the agent begin."""
        self.world, self.on_open = world, on_open

    async def rollout(
        self,
        task: Task,
        attempt: int,
        config: RolloutConfig,
        start: Start | None = None,
        *,
        stored: Episode | None = None,
        on_try: OnTry = lambda episode, earlier: None,
    ) -> Episode:
        """Play an attempt, and try again after an error. Whatever goes wrong, the result is an episode.

        `stored` is an earlier try that is in error.
        """
        episode = stored
        for _try in range(config.retries + 1):
            # After a whole episode, a new rollout would give the agent a second chance, or take away its first.
            only_grading_failed = episode and episode.ended_by and not episode.unrecorded
            earlier = episode if only_grading_failed else None
            if earlier:
                episode = await self.replay(task, earlier, config, start)
            else:
                episode = await self.play_once(task, attempt, config, start)
            on_try(episode, earlier)
            if not episode.error or episode.error.permanent:
                break
        assert episode is not None
        return episode

    async def play_once(self, task: Task, attempt: int, config: RolloutConfig, start: Start | None) -> Episode:
        started, name = time.monotonic(), None
        if isinstance(config.agent, Mixture):
            name = start.episode.agent if start else config.agent.pick(task.id, attempt // config.group)[0]
            config = replace(config, agent=config.agent.agents[name or ""])
        log, playback = EpisodeLog(), None
        seed = derive(config.seed, task.id, attempt)
        if start:
            seed = derive(config.seed, task.id, start.episode.attempt, "blame", start.replies, attempt)
        if start and start.recorder:
            log, opening = start.recorder.log.fork(), start.recorder.instance.fork()
        else:
            if start:
                playback = Playback(start.episode, start.replies, seed, log)
                config, seed = replace(config, models=playback.models(config.models)), start.seed
            opening = self.world.open(task, seed)
        result: dict[str, Any]
        try:
            async with opening as instance:
                self.on_open(instance)
                recorder = EpisodeRecorder(instance, task, config, seed, log)
                await recorder.run()
                if playback:
                    playback.require_all_played()
                result = {"verdict": await recorder.grade()}
        except Hang as hang:
            result = await self._judge_hang(hang, task, start.seed if start else seed, log.steps)
            log.ended_by = "hang" if result["verdict"] else None
        except Exception as error:
            result = {"error": failure(error)}
        return log.episode(
            task=task.id, attempt=attempt, agent=name, seconds=round(time.monotonic() - started, 4), **result
        )

    async def replay(
        self, task: Task, episode: Episode, config: RolloutConfig, start: Start | None = None, ask_again: bool = False
    ) -> Episode:
        """The episode with a new verdict, from making its calls again. Rubrics keep their answers."""
        seed = start.seed if start else derive(config.seed, task.id, episode.attempt)
        usage: dict[Role, Usage] = dict(episode.usage)
        model = config.models.get("judge")
        mismatches = episode.imported.mismatches if episode.imported else ()
        answers = [c for c in episode.verdict.checks if c.kind == "rubric"] if episode.verdict else []
        judge = ModelJudge(MeteredModel(model, "judge", usage, seed), config.retries) if model else None
        result: dict[str, Any]
        try:
            async with self.world.open(task, seed) as instance:
                found = await _bring_to_end(instance, episode)
                recorded = RecordedJudge([] if ask_again else answers, judge)
                verdict = await conduct.grade(instance, task, episode.steps, recorded)
                result = {"verdict": verdict, "error": None, "diverged": bool(found or mismatches)}
        except Hang as hang:
            result = await self._judge_hang(hang, task, seed, episode.steps)
        except Exception as error:
            result = {"verdict": None, "error": failure(error)}
        return episode.model_copy(update={**result, "usage": usage})

    async def replay_edited(
        self, task: Task, episode: Episode, moves: Sequence[Move], config: RolloutConfig
    ) -> Episode:
        """What would have come of the episode with these moves. No model is asked, so rubrics go unjudged.

        Only an application's episode needs the agent and the layers of `config`, as only it can make its calls.
        """
        if episode.own_tools:
            model = EditedModel(episode, moves)
            models: dict[Role, Model] = {"agent": model}
            if episode.user_said:
                models["user"] = RecordedUser(episode.user_said)
            config = replace(config, models=models, max_steps=config.max_steps + len(moves))
            return await Runner(self.world, model.watch).play_once(task, episode.attempt, config, None)
        try:
            async with self.world.open(task, derive(config.seed, task.id, episode.attempt)) as instance:
                for exchange in episode.opening:
                    await instance.step(exchange.action)
                steps = await act_out_moves(instance, moves)
                verdict = await conduct.grade(instance, task, steps, None)
        except Exception as error:
            return Episode(task=task.id, attempt=episode.attempt, error=failure(error))
        return Episode(task=task.id, attempt=episode.attempt, steps=tuple(steps), verdict=verdict)

    async def retrace(
        self, task: Task, attempt: int, conversation: RecordedConversation, config: RolloutConfig
    ) -> Episode:
        """A conversation that was recorded elsewhere, replayed and graded. Of the models, only a judge is asked."""
        seed = derive(config.seed, task.id, attempt)
        log = EpisodeLog(query=conversation.query)
        user = RecordedUser(user_messages(conversation, speaks_first=bool(task.simulator)))
        model = config.models.get("judge")
        judge = ModelJudge(MeteredModel(model, "judge", log.usage, seed), config.retries) if model else None
        mismatches = []
        result: dict[str, Any]
        try:
            async with self.world.open(task, seed) as instance:
                recorder = EpisodeRecorder(instance, task, replace(config, models={"user": user}), seed, log)
                mismatches = await act_out(recorder, conversation)
                answered = RecordedJudge(conversation.rubrics, judge)
                result = {"verdict": await conduct.grade(instance, task, log.steps, answered)}
        except Hang as hang:
            result = await self._judge_hang(hang, task, seed, log.steps)
            log.ended_by = "hang" if result["verdict"] else None
        except Exception as error:
            result = {"error": failure(error)}
        log.usage.pop("user", None)
        imported = Imported(
            place=conversation.place,
            digest=conversation.digest,
            query=conversation.query,
            reward=conversation.reward,
            mismatches=tuple(mismatches),
        )
        return log.episode(task=task.id, attempt=attempt, imported=imported, diverged=bool(mismatches), **result)

    @asynccontextmanager
    async def resume(self, task: Task, episode: Episode, config: RolloutConfig, count: int) -> AsyncIterator[Start]:
        """The episode after its first `count` replies, for rollouts to start from. No model is called."""
        seed = derive(config.seed, task.id, episode.attempt)
        if not resumes(_agent_of(episode, config)):
            yield Start(episode, count, seed, None)
            return
        has_user = "user" in config.models or episode.imported
        recorded = replace(config, models={"user": RecordedUser(episode.user_said)} if has_user else {})
        log = EpisodeLog(query=episode.imported.query if episode.imported else "")
        async with self.world.open(task, seed) as instance:
            recorder = EpisodeRecorder(instance, task, recorded, seed, log)
            await recorder.start()
            for turn, reply in replies(episode)[:count]:
                await recorder.repeat(turn, reply)
            for now, then in zip(recorder.log.steps, episode.steps, strict=False):
                message = difference(f"step {then.turn}", then.observation, now.observation)
                if message:
                    raise Diverged(message)
            yield Start(episode, count, seed, recorder)

    async def one_reply(self, task: Task, episode: Episode, turn: int, config: RolloutConfig) -> Episode:
        """The episode up to that turn, under layers that may be new, and then one reply of the agent's model.

        The user says what they said before, and no judge is asked.
        """
        seed, log = derive(config.seed, task.id, episode.attempt), EpisodeLog()
        agent = _agent_of(episode, config)
        models: dict[Role, Model] = {role: model for role, model in config.models.items() if role == "agent"}
        if not resumes(agent):
            count = sum(reply.turn < turn for reply in model_replies(episode))
            models = Playback(episode, count, seed, log, strict=False).models(models)
        if episode.user_said or episode.imported:
            models["user"] = RecordedUser([*episode.user_said, "Go on."])
        log.query = episode.imported.query if episode.imported else ""
        config = replace(config, agent=agent, models=models, max_steps=turn + 1)
        result: dict[str, Any]
        try:
            async with self.world.open(task, seed) as instance:
                recorder = EpisodeRecorder(instance, task, config, seed, log)
                if resumes(agent):
                    await recorder.start()
                    for earlier, reply in replies(episode):
                        if earlier < turn:
                            await recorder.repeat(earlier, reply)
                    log.replies = turn
                await recorder.run()
                result = {"verdict": await recorder.grade()}
        except Exception as error:
            result = {"error": failure(error)}
        log.usage.pop("user", None)
        return log.episode(task=task.id, attempt=episode.attempt, **result)

    async def idle_passes(self, task: Task) -> bool | None:
        """Whether doing nothing passes, as far as can be told without a judge. None if that attempt errs."""
        knowing = ability(self.world, KnowsIdle)
        with suppress(AttemptError):
            if knowing and await knowing.idle_surely_fails(task):
                return False
        verdict = (await Runner(self.world).rollout(task, 0, RolloutConfig(IdleAgent()))).verdict
        return None if verdict is None else verdict.passed

    async def _judge_hang(self, hang: Hang, task: Task, seed: int, steps: Sequence[Step]) -> dict[str, Any]:
        """A failure if the agent's call caused it, and otherwise an error."""
        in_its_step = bool(steps) and steps[-1].observation.ended_by == "hang"
        if not (in_its_step and await caused_by_call(hang, self.world, task, seed)):
            return {"verdict": None, "error": failure(hang)}
        return {"verdict": hang.verdict(task, steps), "error": None}
