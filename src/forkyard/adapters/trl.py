"""A world for TRL's GRPOTrainer: its data set, its `rollout_func` and its reward function.

TRL's `environment_factory` shows an environment only tool calls, so neither a user nor a grader would hear a reply.
"""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from anyio.from_thread import BlockingPortal, start_blocking_portal

from forkyard.adapters.lockstep import Sampler, in_lockstep
from forkyard.adapters.trl_model import TrlModel
from forkyard.core.errors import AttemptError, BadInput, ContextOverflow, PermanentError
from forkyard.core.messages import Message, Tokens
from forkyard.core.protocols import Model
from forkyard.core.records import derive
from forkyard.core.tasks import Task
from forkyard.experiment.trainer_attempts import TRAIN, AttemptScore, TrainerAttempt, offered, refuse_held_out
from forkyard.layers.files import Spec
from forkyard.models.settings import CallFormat
from forkyard.rollout.by_hand import AnyModel, open_world
from forkyard.rollout.causes import failure
from forkyard.rollout.layered import LayeredWorld

if TYPE_CHECKING:
    from datasets import Dataset

log = logging.getLogger("forkyard")


@dataclass
class _Sequence:
    """Replies that extend one another, with all that came between them."""

    prompt: list[int]
    completion: list[int] = field(default_factory=list)
    mask: list[int] = field(default_factory=list)  # 1 where the model sampled
    logprobs: list[float] = field(default_factory=list)

    def add(self, tokens: Tokens) -> None:
        read = tokens.prompt if tokens.extends else ()
        self.completion += read + tokens.sampled
        self.mask += [0] * len(read) + [1] * len(tokens.sampled)
        self.logprobs += [0.0] * len(read) + list(tokens.logprobs)


@dataclass
class _Played:
    score: AttemptScore | None  # None after an error
    sequences: list[_Sequence]
    error: str = ""

    def trained(self, filler: int) -> _Sequence:
        """TRL takes one sequence for each attempt, even for one that must teach nothing."""
        if self.score is None or self.score.reward is None:
            return _Sequence([filler], [filler], [0], [0.0])
        return max(self.sequences, key=lambda sequence: sum(sequence.mask))


@dataclass
class TrlWorld:
    world: LayeredWorld
    portal: BlockingPortal
    max_steps: int | None
    max_sequence: int
    retries: int
    call_format: CallFormat | None
    _offered: dict[str, Task] = field(default_factory=dict)

    def dataset(self, split: str = TRAIN, tasks: Sequence[str] = ()) -> "Dataset":
        """A row's prompt is only its task's id. What the model reads comes from the world, as the attempt starts."""
        from datasets import Dataset

        chosen = offered(self.world, split, tasks)
        self._offered |= {task.id: task for task in chosen}
        return Dataset.from_list([{"prompt": [{"role": "user", "content": task.id}]} for task in chosen])

    def rollout(self, prompts: Sequence[Any], trainer: Any) -> dict[str, Any]:
        """TRL's `rollout_func`: play an attempt for each prompt."""
        tasks = [self._task(prompt) for prompt in prompts]
        if trainer.model.training:
            refuse_held_out(self.world, tasks)
        model = TrlModel(trainer, self.max_sequence, self.call_format)
        # A group shares its seed, so that its rewards differ by what the model did and not by the world's chances.
        seed = partial(derive, trainer.args.seed, trainer.state.global_step if trainer.model.training else None)
        played = in_lockstep(
            self.portal, [partial(self._play, model, task, seed(task.id)) for task in tasks], model.generate
        )
        if not any(one.score for one in played):
            raise AttemptError(f"every attempt of this batch is in error: {played[0].error}")
        sequences = [one.trained(trainer.eos_token_ids[0]) for one in played]
        return {
            "prompt_ids": [sequence.prompt for sequence in sequences],
            "completion_ids": [sequence.completion for sequence in sequences],
            "env_mask": [sequence.mask for sequence in sequences],
            "logprobs": [sequence.logprobs for sequence in sequences] if trainer.args.use_vllm else None,
            "scores": [one.score for one in played],
            "prefix_breaks": [max(len(one.sequences) - 1, 0) for one in played],
        }

    def reward(
        self,
        scores: Sequence[AttemptScore | None],
        prefix_breaks: Sequence[int],
        log_metric: Callable[[str, float], None],
        **_: Any,
    ) -> list[float | None]:
        """TRL's reward function. TRL leaves a None out of its group's mean, and gives it no advantage."""
        for score, breaks in zip(scores, prefix_breaks, strict=True):
            log_metric("forkyard/errors", score is None)
            if score:
                log_metric("forkyard/passed", bool(score.passed))
                log_metric("forkyard/unscored", score.reward is None)
                log_metric("forkyard/cut_short", score.ended_by in ("max_steps", "context"))
                log_metric("forkyard/prefix_breaks", breaks)
        return [score.reward if score else None for score in scores]

    def _task(self, prompt: Any) -> Task:
        task = self._offered.get(prompt[-1]["content"]) if isinstance(prompt, list) else None
        if task is None:
            raise BadInput("a prompt names no task: give the trainer the rows of this world's dataset()")
        return task

    async def _play(self, model: TrlModel, task: Task, seed: int, sample: Sampler) -> _Played:
        for _ in range(self.retries + 1):
            try:
                return await self._play_once(model.sampling_with(sample), task, seed)
            except Exception as error:
                cause = failure(error)
            log.warning("an attempt at task %s is in error: %s", task.id, cause.message)
            if cause.permanent:
                break
        return _Played(None, [], cause.message)

    async def _play_once(self, model: Model, task: Task, seed: int) -> _Played:
        async with self.world.open(task, seed) as instance:
            attempt = TrainerAttempt(self.world, instance, self.max_steps)
            messages = instance.briefing.messages()
            while not attempt.score:
                try:
                    reply = (await model.complete(messages, instance.briefing.tools)).message
                except ContextOverflow as error:
                    if not attempt.steps:
                        raise PermanentError(f"the first prompt does not fit; see max_sequence: {error}") from None
                    await attempt.end("context")
                else:
                    messages += [reply, *await attempt.answer(reply)]
        return _Played(attempt.score, _sequences(messages))


def _sequences(messages: Sequence[Message]) -> list[_Sequence]:
    """There are several if the conversation had to be rendered afresh, as when the tools changed."""
    sequences = []
    for tokens in filter(None, (message.tokens for message in messages)):
        if not tokens.extends:
            sequences.append(_Sequence(list(tokens.prompt)))
        sequences[-1].add(tokens)
    return sequences


@contextmanager
def open_for_trl(
    name: str | Path,
    options: Mapping[str, str] | None = None,
    *,
    user_model: AnyModel | None = None,
    judge_model: AnyModel | None = None,
    layers: Sequence[Spec] = (),
    max_steps: int | None = None,
    max_sequence: int = 8192,
    retries: int = 2,
    call_format: CallFormat | None = None,
) -> Iterator[TrlWorld]:
    """As `forkyard.open_world`, with an attempt's limits on replies and tokens. Leaving the block stops everything."""
    if (max_steps is not None and max_steps < 1) or max_sequence < 1 or retries < 0:
        raise BadInput("max_steps and max_sequence must be at least 1, and retries at least 0")
    opening = open_world(name, options, user_model=user_model, judge_model=judge_model, layers=layers)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(opening) as world:
        layered = world if isinstance(world, LayeredWorld) else LayeredWorld(world, ())
        yield TrlWorld(layered, portal, max_steps, max_sequence, retries, call_format)
