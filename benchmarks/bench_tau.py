"""An airline episode against tau-bench's own, one at a time, with a model that answers at once.

Both replay the first trial of GPT-4o that tau-bench publishes. FORKYARD_TAU names its checkout.

That is 50 episodes, and the lower of two runs counts. Ours includes starting the worker and playing each solution.
"""

import asyncio
import json
import os
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from forkyard import open_world
from forkyard.agents.builtin import ToolsAgent
from forkyard.core.messages import Completion, Message, ToolCall, ToolSpec
from forkyard.rollout.config import RolloutConfig
from forkyard.rollout.runner import Runner
from forkyard.worlds.state.inside.importing import do_without

Record = dict[str, Any]


def said(record: Record, role: str) -> Iterator[Record]:
    return (message for message in record["traj"] if message["role"] == role)


class InstantModel:
    def __init__(self, replies: Iterator[Record]) -> None:
        self.replies = replies

    async def complete(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec] = (), seed: int | None = None
    ) -> Completion:
        reply = next(self.replies, {"content": "Well?"})
        calls = [ToolCall.from_json(id=call["id"], **call["function"]) for call in reply.get("tool_calls") or ()]
        return Completion(message=Message(role="assistant", content=reply["content"] or "", tool_calls=tuple(calls)))

    def __call__(self, **request: object) -> Any:
        """As litellm answers."""
        reply = next(self.replies, {"content": "Well?"})
        message = SimpleNamespace(content=reply["content"], model_dump=lambda: dict(reply))
        return SimpleNamespace(choices=[SimpleNamespace(message=message)], _hidden_params={"response_cost": 0})


async def ours(folder: str, records: list[Record]) -> tuple[float, list[bool]]:
    """With the start of the worker, and each task's solution played for the first time."""
    started, passed = time.perf_counter(), []
    async with open_world(f"tau:{folder}", {"domain": "airline"}) as world:
        for record in records:
            agent, user = InstantModel(said(record, "assistant")), InstantModel(said(record, "user"))
            config = RolloutConfig(ToolsAgent(), models={"agent": agent, "user": user}, max_steps=30)
            episode = await Runner(world).rollout(world.tasks[record["task_id"]], 0, config)
            passed.append(episode.outcome == "pass")
    return time.perf_counter() - started, passed


def theirs(folder: str, records: list[Record]) -> tuple[float, list[bool]]:
    """As its run.py does it, with a new environment for each episode."""
    sys.path.insert(0, folder)
    sys.dont_write_bytecode = True
    do_without("litellm")
    from tau_bench.agents import tool_calling_agent
    from tau_bench.envs import get_env, user

    started, passed = time.perf_counter(), []
    for record in records:
        user.completion = InstantModel(iter(()))
        env = get_env("airline", "llm", "m", "test", "p", record["task_id"])
        user.completion = InstantModel(said(record, "user"))
        tool_calling_agent.completion = InstantModel(said(record, "assistant"))
        agent = tool_calling_agent.ToolCallingAgent(env.tools_info, env.wiki, "m", "p")
        passed.append(agent.solve(env, record["task_id"]).reward == 1)
    return time.perf_counter() - started, passed


checkout = os.environ.get("FORKYARD_TAU")
if not checkout:
    print("skipped: FORKYARD_TAU names no checkout of tau-bench")
    sys.exit()
published = json.loads(Path(checkout, "historical_trajectories", "gpt-4o-airline.json").read_bytes())
first_trial = [record for record in published if record["trial"] == 0]
our_seconds, our_verdicts = asyncio.run(ours(checkout, first_trial))
their_seconds, their_verdicts = theirs(checkout, first_trial)
assert our_verdicts == their_verdicts
count = len(first_trial)
print(f"{count} episodes: {our_seconds / count * 1000:.1f} ms each; tau-bench: {their_seconds / count * 1000:.0f} ms")
print(f"an episode costs 1/{their_seconds / our_seconds:.1f} of tau-bench's own")
