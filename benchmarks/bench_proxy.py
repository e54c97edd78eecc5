"""The recording proxy: a call through it against a direct one, 64 attempts at once; and how a stored episode grows.

Each attempt has 10 turns, the endpoint answers at once, and a call's time includes queueing. Growth is measured at 10,
40 and 160 turns, and is linear.
"""

import asyncio
import multiprocessing
import time
from contextlib import AsyncExitStack
from multiprocessing.connection import Connection
from statistics import median

from common import instant_endpoint, tool_call
from openai import AsyncOpenAI

from forkyard.core.episodes import Episode
from forkyard.core.messages import Message, ToolSpec
from forkyard.models.codec import Sample
from forkyard.models.pretrained import load_codec
from forkyard.models.registry import Models
from forkyard.models.settings import ModelSettings
from forkyard.models.token_model import Request, TokenModel
from forkyard.wire.listening import listening
from forkyard.wire.proxy.recorder import RecordingProxy
from forkyard.wire.proxy.transcript import Transcript

ATTEMPTS, TURNS, ROUNDS = 64, 10, 5
TOOL = ToolSpec(name="bash", parameters={"type": "object", "properties": {"command": {"type": "string"}}})


async def proxies(upstream: str, pipe: Connection) -> None:
    """One for each attempt, on one event loop, as in a run."""
    async with Models(0) as models, AsyncExitStack() as stack:
        model = models.open(ModelSettings(name="openai/m", base_url=upstream))
        pipe.send(
            [await stack.enter_async_context(listening(RecordingProxy(model, True, "key"))) for _ in range(ATTEMPTS)]
        )
        await asyncio.Future()


async def calls(addresses: list[str], label: int) -> float:
    """The median time of a call."""
    times = []

    async def attempt(client: AsyncOpenAI) -> None:
        said = [{"role": "system", "content": "Rules. " * 500}, {"role": "user", "content": f"Task {label}."}]
        for _ in range(TURNS):
            started = time.perf_counter()
            reply = await client.chat.completions.create(model="m", messages=said, tools=[TOOL.to_chat()])
            times.append(time.perf_counter() - started)
            message = reply.choices[0].message
            said += [
                message.to_dict(),
                {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "line\n" * 100},
            ]

    async with AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(AsyncOpenAI(base_url=url, api_key="key")) for url in addresses]
        await asyncio.gather(*map(attempt, clients))
    return median(times)


async def stored_bytes(turns: int) -> int:
    """With token ids, and before compression, which would hide a repeated history."""
    name, transcript, said = (
        "hf/HuggingFaceTB/SmolLM2-135M-Instruct",
        Transcript(),
        [Message(role="user", content="Go.")],
    )
    codec = load_codec(ModelSettings(name=name))
    ids = [*codec.tokenizer.encode('bash("ls")'), codec.tokenizer.eos_token_id]

    async def sample(request: Request) -> Sample:
        return Sample(ids, [-0.123456] * len(ids))

    for _ in range(turns):
        parent, recorded = transcript.find(said, [TOOL])
        completion = await TokenModel(codec, sample, ModelSettings(name=name), 1 << 30).complete(recorded, [TOOL])
        sent = transcript.add(parent, completion.message, lost=False)[1]
        said += [sent, Message(role="tool", content="line\n" * 100, tool_call_id=sent.tool_calls[0].id)]
    return len(Episode(task="t", attempt=0, turns=transcript.turns).model_dump_json())


def main() -> None:
    with instant_endpoint(lambda request: tool_call("bash", {"command": "ls"})) as upstream:
        ours, theirs = multiprocessing.Pipe()
        process = multiprocessing.get_context("fork").Process(
            target=lambda: asyncio.run(proxies(upstream, theirs)), daemon=True
        )
        process.start()
        through = [f"http://127.0.0.1:{port}/v1" for port in ours.recv()]
        rounds = [[asyncio.run(calls(urls, n)) for urls in ([upstream] * ATTEMPTS, through)] for n in range(ROUNDS)]
        process.kill()
    direct, proxied = map(median, zip(*rounds, strict=True))
    print(f"A call: {proxied * 1e3:.0f} ms against {direct * 1e3:.0f} ms: it adds {proxied / direct - 1:.2f} of one")
    sizes = {turns: asyncio.run(stored_bytes(turns)) for turns in (10, 40, 160)}
    print("Stored bytes a turn:", ", ".join(f"{size // turns:,} at {turns} turns" for turns, size in sizes.items()))


if __name__ == "__main__":
    main()
