"""A served world for verifiers, as the task set `forkyard-world`. It runs in verifiers' environment, without Forkyard.

The service plays the user and the judge, and is spoken to in OpenEnv's protocol.
"""

import json
import os
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

import httpx
import verifiers.v1 as vf
from openai import APIStatusError, AsyncOpenAI, DefaultAsyncHttpxClient, omit
from verifiers.v1.errors import TaskError
from verifiers.v1.harnesses.utils.compaction import is_context_overflow
from verifiers.v1.runtimes import ProgramResult, SubprocessConfig
from websockets.asyncio.client import ClientConnection, connect

__all__ = ["ForkyardEnv", "ForkyardHarness", "ForkyardTaskset"]
Json = dict[str, Any]


class ForkyardTaskData(vf.TaskData):
    """Only where the task is. What the model reads comes from the world, as the attempt starts."""

    url: str
    split: str
    seed: int | None


class ForkyardTask(vf.Task[ForkyardTaskData]):
    @property
    def key(self) -> str:
        return str(self.data.id)

    @vf.reward
    async def forkyard(self, trace: vf.Trace) -> float:
        """Raising marks the trace as failed, and leaves it without a reward."""
        score = _score(trace)
        if score["reward"] is None:
            raise TaskError(f"the attempt must not be learnt from: {score['unscored']}")
        return float(score["reward"])

    @vf.metric
    async def passed(self, trace: vf.Trace) -> float:
        return float(bool(_score(trace)["passed"]))


class ForkyardTasksetConfig(vf.TasksetConfig):
    url: str = ""
    """The world's address, such as http://127.0.0.1:8000/worlds/orders. FORKYARD_API_KEY holds the key."""
    split: str = "train"
    seed: int | None = None
    """Fixes the world's chances, which otherwise differ in each attempt."""


class ForkyardTaskset(vf.Taskset[ForkyardTask, ForkyardTasksetConfig]):
    def load(self) -> Iterator[ForkyardTask]:
        url, split = self.config.url.rstrip("/"), self.config.split
        if not url:
            raise ValueError("give the address of a world of `forkyard serve` as --env.taskset.url")
        listed = httpx.get(f"{url}/splits/{quote(split)}", headers=_key(), timeout=60, trust_env=False)
        if listed.is_error:
            raise ValueError(f"{url} answered {listed.status_code}: {listed.text}")
        for id in listed.json()["tasks"]:
            data = ForkyardTaskData(id=id, name=id, prompt="", url=url, split=split, seed=self.config.seed)
            yield ForkyardTask(data, self.config.task)


class ForkyardHarness(vf.Harness[vf.HarnessConfig]):
    """The chat loop. Each model call goes through verifiers, which records it and its tokens."""

    APPENDS_SYSTEM_PROMPT = True
    EXECUTES_CODE = False
    NEEDS_CONTAINER = False

    async def launch(
        self,
        ctx: vf.ModelContext,
        trace: vf.Trace,
        runtime: vf.Runtime,
        endpoint: str,
        secret: str,
        mcp_urls: dict[str, str],
        data: ForkyardTaskData,
    ) -> ProgramResult:
        address = f"ws{data.url.removeprefix('http')}/ws"
        http = DefaultAsyncHttpxClient(trust_env=False)
        async with (
            AsyncOpenAI(base_url=endpoint, api_key=secret, timeout=None, http_client=http) as model,
            connect(address, additional_headers=_key(), max_size=None, proxy=None, ping_timeout=None) as world,
        ):
            result = await _ask(world, "reset", {"task": data.id, "split": data.split, "seed": data.seed})
            messages, tools = result["observation"]["messages"], result["observation"]["chat_tools"]
            if data.system_prompt is not None:  # in place of the world's instructions
                messages[: messages[0]["role"] == "system"] = [{"role": "system", "content": data.system_prompt}]
            while not result["done"]:
                try:
                    answer = await model.chat.completions.create(
                        model=ctx.model, messages=messages, tools=tools or omit
                    )
                except APIStatusError as error:
                    if not (trace.num_turns and (trace.stop_condition or is_context_overflow(error))):
                        raise
                    result = await _ask(world, "step", {"type": "stop"})  # a limit was reached
                    break
                reply = answer.choices[0].message.model_dump(exclude_none=True)
                step = {"type": "reply", "content": reply.get("content"), "tool_calls": reply.get("tool_calls")}
                result = await _ask(world, "step", step)
                messages += [reply, *result["observation"]["messages"]]
                tools = result["observation"].get("chat_tools", tools)
        trace.info["forkyard"] = {"reward": result["reward"], **result["metadata"]}
        return ProgramResult(exit_code=0, stdout="", stderr="")


class ForkyardEnvConfig(vf.EnvConfig):
    agent: vf.AgentConfig = vf.AgentConfig(runtime=SubprocessConfig())
    """The loop runs in this process. verifiers' own default would rent a sandbox for it."""


class ForkyardEnv(vf.Env[ForkyardEnvConfig]):
    async def run(self, task: vf.Task, agents: vf.Agents) -> None:
        if not isinstance(agents.agent.harness, ForkyardHarness):
            raise ValueError("only the task set's own harness can play it: leave out --env.agent.harness")
        await agents.agent.run(task)


def _key() -> dict[str, str]:
    key = os.environ.get("FORKYARD_API_KEY", "").partition(",")[0].strip()
    return {"X-API-Key": key} if key else {}


def _score(trace: vf.Trace) -> Json:
    if "forkyard" not in trace.info:
        raise TaskError("the attempt was never graded")
    return dict(trace.info["forkyard"])


async def _ask(world: ClientConnection, type: str, data: Json) -> Json:
    await world.send(json.dumps({"type": type, "data": data}))
    frame = json.loads(await world.recv())
    if frame["type"] == "error":
        raise TaskError(frame["data"]["message"])
    return dict(frame["data"])
