"""The proxy on its own, recording a harness that the user starts."""

import asyncio
import json
import os
import signal
from collections.abc import Callable
from pathlib import Path

from forkyard.core.errors import BadInput
from forkyard.core.turns import Turn, main_branch
from forkyard.files.writing import append_text, write_text
from forkyard.models.registry import Models
from forkyard.models.settings import ModelSettings
from forkyard.rollout.atif import of_turns
from forkyard.rollout.store import locked
from forkyard.wire.listening import listening
from forkyard.wire.proxy.recorder import RecordingProxy

FORMAT = 1
TURNS, TRAJECTORY, TOKEN_VARIABLE = "turns.jsonl", "trajectory.json", "FORKYARD_PROXY_TOKEN"


async def record(
    model: ModelSettings, out: Path, port: int, retries: int, begun: Callable[[str, str], None]
) -> RecordingProxy:
    """Until a signal or a full disk ends it. `begun` hears the address and the token. A turn is stored, then sent."""
    written: list[Turn] = []
    failures: list[BadInput] = []
    stopped = asyncio.Event()

    def keep() -> None:
        lines = [
            json.dumps({"format": FORMAT, "id": number, **turn.model_dump(exclude_defaults=True)}) + "\n"
            for number, turn in enumerate(recorder.transcript.turns)
            if number >= len(written) or turn is not written[number]  # a reply may turn out to be lost
        ]
        try:
            append_text(out / TURNS, "".join(lines))
        except BadInput as error:
            failures.append(error)
            stopped.set()
            return
        written[:] = recorder.transcript.turns

    if (out / TURNS).exists() and (out / TURNS).stat().st_size:
        raise BadInput(f"{out} holds a recording; choose another --out")
    with locked(out):
        async with Models(retries) as models:
            recorder = RecordingProxy(models.open(model), not model.by_tokens, os.environ.get(TOKEN_VARIABLE, ""), keep)
            hangup = () if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else (signal.SIGHUP,)  # nohup's wish
            for ending in (signal.SIGINT, signal.SIGTERM, *hangup):
                asyncio.get_running_loop().add_signal_handler(ending, stopped.set)
            async with listening(recorder, port) as bound:
                begun(f"http://127.0.0.1:{bound}/v1", recorder.token)
                await stopped.wait()
        if failures:
            raise failures[0]
        turns = recorder.transcript.turns
        if main_branch(turns):
            trajectory = of_turns(turns, out.resolve().name, {"name": "recorded", "model_name": model.name})
            write_text(out / TRAJECTORY, json.dumps(trajectory) + "\n")
    return recorder
