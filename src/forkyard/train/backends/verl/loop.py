"""The agent loop that verl's workers run: Forkyard's runner and codec, on verl's token servers."""

import asyncio
import os
import uuid
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from verl.experimental.agent_loop.agent_loop import AgentLoopBase, AgentLoopMetrics, AgentLoopOutput

from forkyard.core.episodes import Episode, Role
from forkyard.core.errors import AttemptError
from forkyard.core.protocols import Model, World
from forkyard.core.tasks import Task
from forkyard.core.text import redact
from forkyard.experiment.opening import open_experiment
from forkyard.files.writing import write_text
from forkyard.models.codec import Codec, Sample
from forkyard.models.pretrained import load_codec
from forkyard.models.token_model import Request, TokenModel
from forkyard.models.vision import picture
from forkyard.rollout.config import RolloutConfig, open_config
from forkyard.rollout.runner import Runner
from forkyard.train.backends.verl.spool import FAULT, ORDER, SPOOL, RolloutOrder, SpooledEpisode, hand_in
from forkyard.train.data.samples import TrainingSample, samples_of
from forkyard.train.recipes.methods import Grpo
from forkyard.train.rl.balance import play_group
from forkyard.train.rl.rubric import ProcessJudge, reward


@dataclass
class _Shared:
    """verl makes a loop for each attempt. A worker opens the world once, and keeps it until its process ends."""

    order: RolloutOrder
    world: World
    tasks: dict[str, Task]
    config: RolloutConfig
    codec: Codec
    judge: ProcessJudge | None
    groups: dict[str, asyncio.Task[list[SpooledEpisode]]] = field(default_factory=dict)  # balanced ones, while in play


_shared: dict[Path, asyncio.Task[_Shared]] = {}
opened = AsyncExitStack()


async def _open(folder: Path) -> _Shared:
    order = RolloutOrder.model_validate_json((folder / ORDER).read_bytes())
    experiment = await opened.enter_async_context(open_experiment(order.plan, folder, one_run=True))
    plan, models = experiment.plan, experiment.models
    others: dict[Role, Model] = {role: models.open(s) for role, s in plan.models.items() if role != "agent"}
    config = await opened.enter_async_context(open_config(plan, experiment.prepared.agent, others))
    judge = None
    if order.stage and order.stage.rubric and order.stage.rubric.model:
        judge = ProcessJudge(models.open(order.stage.rubric.model), order.rubric, experiment.tasks, plan.concurrency)
    tasks = {task.id: task for task in experiment.tasks}
    return _Shared(order, experiment.world, tasks, config, load_codec(plan.models["agent"]), judge)


class ForkyardLoop(AgentLoopBase):  # type: ignore[misc]
    def __init__(self, *args: Any, folder: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.folder = Path(folder)
        self.versions: dict[str, int] = {}  # of the weights that sampled

    async def run(self, sampling_params: dict[str, Any], **row: Any) -> Any:
        """An output for each sample of the episode. An attempt that stays in error raises, so verl never scores it."""
        if self.folder not in _shared:
            _shared[self.folder] = asyncio.create_task(_open(self.folder))
        try:
            shared = await _shared[self.folder]
        except Exception as error:  # verl would draw other tasks without end
            (self.folder / SPOOL).mkdir(exist_ok=True)
            write_text(self.folder / FAULT, redact(str(error), os.environ))
            raise
        stage = shared.order.stage
        info = row["extra_info"]
        step = int(row.get("global_steps", 0))
        group = str(row.get("uid", info["task"]))
        place = int(row.get("session_id", 0))  # in the group
        attempt = partial(self._attempt, shared, shared.tasks[info["task"]], sampling_params, step, group)
        if stage and stage.balance:  # verl runs a group's loops in one worker, so the first plays for all
            if group not in shared.groups:
                shared.groups[group] = asyncio.create_task(self._balanced(attempt, step, stage))
            played = (await asyncio.shield(shared.groups[group]))[place]
            shared.groups.pop(group, None)
        else:
            played = await attempt(int(info.get("attempt", step * self.rollout_config.n + place)))
        episode = played.episode
        score = await shared.judge.score(episode) if shared.judge and not episode.error else None
        hand_in(self.folder, played.model_copy(update={"score": score}))
        if episode.error:
            raise AttemptError(f"task {episode.task}: {episode.error.message}")
        if episode.diverged:
            raise AttemptError(f"task {episode.task}: it was graded on a replay that came out differently")
        stop = min(shared.codec.stops - shared.codec.unreadable)
        samples = [s.ending_in(stop) if s.ids[-1] in shared.codec.unreadable else s for s in samples_of(episode)]
        samples = samples if episode.trainable else []  # a known cheat passes its task
        silence = TrainingSample([stop] * 2)  # a reward for its group, and no gradient
        earned = reward(episode, score, stage) if stage else episode.score
        self.versions = played.versions
        outputs = [self._output(sample, episode, earned) for sample in samples or [silence]]
        # verl's teacher scores only an episode's last output.
        return outputs if len(outputs) > 1 and not (stage and stage.teacher) else outputs[-1]

    async def _balanced(
        self, attempt: Callable[[int], Awaitable[SpooledEpisode]], step: int, stage: Grpo
    ) -> list[SpooledEpisode]:
        pool: dict[int, SpooledEpisode] = {}

        async def draw(numbers: range) -> list[Episode]:
            new = await asyncio.gather(*(attempt(step * stage.pool_size + number) for number in numbers))
            pool.update({played.episode.attempt: played for played in new})
            return [played.episode for played in new]

        taken = [pool.pop(episode.attempt) for episode in (await play_group(draw, stage))[0]]
        for spare in pool.values():
            hand_in(self.folder, spare.model_copy(update={"taken": False}))
        return taken

    async def _attempt(
        self, shared: _Shared, task: Task, sampling_params: dict[str, Any], step: int, group: str, number: int
    ) -> SpooledEpisode:
        # One id for the episode, so that its turns reach the server that has its cache.
        sample = partial(self._sample, uuid.uuid4().hex, sampling_params)
        policy = TokenModel(shared.codec, sample, shared.order.plan.models["agent"], shared.order.max_sequence)
        config = replace(shared.config, models={**shared.config.models, "agent": policy})
        tries: list[Episode] = []
        episode = await Runner(shared.world).rollout(task, number, config, on_try=lambda one, _: tries.append(one))
        errors = sum(one.error is not None for one in tries)
        return SpooledEpisode(step=step, group=group, errors=errors, episode=episode, versions=self.versions)

    async def _sample(self, id: str, sampling_params: dict[str, Any], request: Request) -> Sample:
        limits = {"max_tokens": request.max_tokens, "stop_token_ids": sorted(request.stops), "logprobs": True}
        shown = {"image_data": list(map(picture, request.images)), **self._processing()} if request.images else {}
        try:
            made = await self.server_manager.generate(
                id, prompt_ids=request.prompt, sampling_params=sampling_params | limits, **shown
            )
        except Exception as error:
            raise AttemptError(redact(f"verl's token server failed: {error!r}", os.environ)) from error
        if made.stop_reason in ("aborted", "abort"):  # as vLLM and SGLang say it
            raise AttemptError("verl's token server aborted the reply")
        for key, pick in (("min_global_steps", min), ("max_global_steps", max)):
            version = made.extra_fields.get(key)
            if version is not None:
                self.versions[key] = pick(version, self.versions.get(key, version))
        return Sample(list(made.token_ids), list(made.log_probs or ()))

    def _processing(self) -> dict[str, Any]:
        return {"mm_processor_kwargs": _shared[self.folder].result().order.plan.models["agent"].vision or {}}

    def _output(self, sample: TrainingSample, episode: Episode, reward: float) -> Any:
        start = min(sample.targets, default=1)
        logprobs = dict(zip(sample.targets, sample.logprobs, strict=True))
        response = range(start, len(sample.ids))
        shown = {"multi_modal_data": {"images": list(map(picture, sample.images))}, **self._processing()}
        return AgentLoopOutput(
            prompt_ids=sample.ids[:start],
            response_ids=sample.ids[start:],
            response_mask=[int(position in logprobs) for position in response],
            response_logprobs=[logprobs.get(position, 0.0) for position in response],
            reward_score=reward,
            num_turns=len(episode.messages),
            metrics=AgentLoopMetrics(),
            extra_fields={
                "reward_extra_info": {"acc": float(episode.outcome == "pass"), "earned": round(episode.reward, 9)},
                **self.versions,
            },
            **(shown if sample.images else {}),
        )
