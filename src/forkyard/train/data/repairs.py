"""Failed episodes as demonstrations: mended with `explain`'s repair, and played again under their run's layers.

Calls that the world rejects and repeated readings are taken out, and a look-up that would have given a needed value
is put in. Only calls are taught, with no reasoning: the agent's words may have become false, so they stay as
context. Where a fact from `says` was missing, the last reply is those facts alone, if a result or the user gave
them. No rejected call is taught, in the passes either.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from forkyard.agents.builtin import IdleAgent
from forkyard.analysis.explain.command import explain_failures
from forkyard.analysis.explain.sources import AgentView, is_traceable
from forkyard.core.episodes import Action, Episode, Reply, Step
from forkyard.core.explanations import Explained
from forkyard.core.messages import Message, ToolCall
from forkyard.core.protocols import Env, Model, Progress, World
from forkyard.core.tasks import Task
from forkyard.rollout.config import RolloutConfig, open_config
from forkyard.rollout.edited import Move
from forkyard.rollout.export import agents_own
from forkyard.rollout.keys import leaves
from forkyard.rollout.replay import RecordedUser
from forkyard.rollout.runner import Runner
from forkyard.rollout.store import write_run
from forkyard.train.data.conversations import Conversation
from forkyard.train.data.demonstrations import Demonstrations

PLAIN_AGENTS = ("tools", "vanilla")  # the model of any other reads more than the conversation
_TRIES = 3  # of a call that the world takes and a layer rejects


class _Unfit(Exception):
    """The name under which the episode is counted as left out."""


async def add_repaired(
    found: Demonstrations, run: Path, world: World, tasks: Sequence[Task], progress: Progress
) -> None:
    """Of the run's failures at these tasks. No model is asked, and the explanations stay in the run."""
    with write_run(run) as store:
        digests = {entry.id: entry.digest for entry in store.manifest.tasks}
        known = {task.id: task for task in tasks if digests.get(task.id) == task.digest}
        if known:
            await explain_failures(world, store, list(known), progress=progress)
        failed = [(id, n) for id in digests for n, outcome in store.outcomes(id).items() if outcome == "fail"]
        async with open_config(store.manifest.plan, IdleAgent(), {}) as config:
            for done, (id, attempt) in enumerate(failed, 1):
                try:
                    if id not in known:
                        raise _Unfit("of_other_tasks")
                    repair = next(store.explained(id, attempt))
                    mending = _Mending(Runner(world), config, known[id], store.get(id, attempt), repair)
                    found.conversations.append(await mending.conversation())
                    found.from_failures += 1
                except _Unfit as why:
                    found.left_out[str(why)] += 1
                progress("repairing", done, len(failed), f"{found.from_failures} to learn from")


def without_rejected(conversation: Conversation) -> Conversation:
    """A reply with a rejected call stays as context."""
    taught, reply = list(conversation.taught), 0
    for place, message in enumerate(conversation.messages):
        reply = place if message.role == "assistant" else reply
        taught[reply] &= not message.rejected
    return conversation._replace(taught=taught)


@dataclass
class _ScriptAgent:
    actions: Sequence[Action]
    resumable: bool = False

    async def run(self, env: Env, model: Model, prefix: Sequence[Message]) -> None:
        for action in self.actions:
            for _try in range(_TRIES):
                observation = await env.step(action)
                if observation.over:
                    return
                if not observation.rejected:
                    break


@dataclass
class _Mending:
    runner: Runner
    config: RolloutConfig
    task: Task
    failed: Episode
    repair: Explained

    async def conversation(self) -> Conversation:
        if self.failed.own_tools or not self.repair.edits:
            raise _Unfit("without_repair")
        if not self.failed.trainable or self.repair.unchecked:
            raise _Unfit("untrusted")
        mended = await self._play(await self._without_waste(self._moves()))
        if mended.outcome != "pass" or not mended.trainable:
            raise _Unfit("failing_in_replay")
        view = AgentView(mended, self.task)
        lessons = iter([self._teaches(step, step is mended.steps[-1], view) for step in mended.steps])
        taught = [own and next(lessons) for own in agents_own(mended)]
        if not any(taught):
            raise _Unfit("with_nothing_to_teach")
        place = f"task {self.task.id}, attempt {self.failed.attempt}, repaired"
        return Conversation(place, list(mended.messages), mended.tools, taught, self.task.id)

    @property
    def _lacked_facts(self) -> bool:
        return any(edit.fact for edit in self.repair.edits)

    def _moves(self) -> list[Move]:
        """The repair's calls among the agent's words. A replay needs no look-up, but an agent does."""
        lookups = [
            (edit.step, value.right_from.call)
            for edit in self.repair.edits
            for value in edit.values
            if value.right_from and value.right_from.place == "lookup" and value.right_from.call
        ]
        offered = {tool.name for tool in self.failed.tools}  # the user may have tools too
        moves = [
            Move(ToolCall(name=call.tool, arguments=call.arguments), turn)
            for turn, call in [*lookups, *zip(self.repair.call_steps, self.repair.calls, strict=True)]
            if call.tool in offered
        ]
        steps = self.failed.steps
        words = [step for step in steps if isinstance(step.action, Reply)]
        has_ended = bool(words) and words[-1] is steps[-1] and self.failed.ended_by in ("agent", "user", "world")
        last = words.pop().action if has_ended else Reply(text="")
        moves = sorted([*moves, *(Move(step.action, step.turn) for step in words)], key=lambda move: move.turn)
        last = Reply(text="\n".join(self.task.says)) if self._lacked_facts else last
        return [*moves, Move(last, len(steps) + 1)]

    async def _without_waste(self, moves: Sequence[Move]) -> list[Action]:
        """Without the calls that the world rejects, and those that only repeat a reading."""
        ran = await self.runner.replay_edited(self.task, self.failed, moves, self.config)
        actions, read = list[Action](), list[object]()
        for step in ran.steps:
            reading = step.action, step.observation
            if not (step.observation.rejected or reading in read):
                actions.append(step.action)
                read = [] if isinstance(step.action, Reply) or step.below[0].changes else [*read, reading]
        return actions

    async def _play(self, actions: Sequence[Action]) -> Episode:
        """The user says what they said before."""
        said = [*self.failed.user_said, "Go on."]
        has_user = self.failed.user_said or self.failed.imported
        config = replace(self.config, models={"user": RecordedUser(())} if has_user else {})
        async with self.runner.resume(self.task, self.failed, config, 0) as start:
            assert start.recorder
            user = RecordedUser(said[len(start.recorder.log.user_said) :])
            config = replace(config, agent=_ScriptAgent(actions), max_steps=_TRIES * len(actions) + 1)
            config = replace(config, models={"user": user} if has_user else {})
            return await self.runner.play_once(self.task, self.failed.attempt, config, start)

    def _teaches(self, step: Step, is_last: bool, view: AgentView) -> bool:
        """The agent's own words never do, as the repair may have made them false."""
        if isinstance(step.action, Reply):
            is_added = is_last and self._lacked_facts
            for fact in self.task.says if is_added else ():
                source = view.seen(fact, "", step.turn)
                if not source or source.place == "instructions":  # which are the same whether or not it holds here
                    raise _Unfit("with_unseen_values")
            return is_added
        made = [one.action for one in self.failed.steps if isinstance(one.action, ToolCall)]
        own = [pair for call in made if call.name == step.action.name for pair in _values(call)]
        unseen = [(field, value) for field, value in _values(step.action) if not view.seen(value, field, step.turn)]
        if any(pair not in own for pair in unseen):
            raise _Unfit("with_unseen_values")
        is_a_guess = any(is_traceable(value) for _, value in unseen)
        return not (step.observation.rejected or is_a_guess)


def _values(call: ToolCall) -> Iterator[tuple[str, Any]]:
    """Each with its field's name. True, false, null and 0 are choices, which come from nowhere."""
    return ((field, value) for _, field, value in leaves(call.arguments) if value and value is not True)
