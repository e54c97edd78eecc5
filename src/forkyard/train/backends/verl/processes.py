"""Starting verl's programs, and turning its checkpoints into a model."""

import asyncio
import os
import shutil
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from forkyard.core.errors import AttemptError
from forkyard.core.text import redact
from forkyard.files.writing import replacing
from forkyard.train.backends.verl.commands import CHECKPOINTS, METRICS

OUTPUT = "verl.log"


async def run_verl(words: Sequence[str], folder: Path, watch: Callable[[], bool] = lambda: True) -> None:
    """`watch` is called every second and once at the end. If it gives False or raises, the program is ended."""
    process = await asyncio.create_subprocess_exec(
        sys.executable,
        *words[1:],
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        env=os.environ | {"VERL_FILE_LOGGER_PATH": str(folder.resolve() / METRICS)},
        start_new_session=True,
        limit=1 << 26,
    )

    async def keep_output() -> None:
        assert process.stdout is not None
        with (folder / OUTPUT).open("a", encoding="utf-8", buffering=1) as file:
            async for line in process.stdout:
                file.write(redact(line.decode(errors="replace"), os.environ))

    keeping = asyncio.create_task(keep_output())
    try:
        while process.returncode is None:
            await asyncio.sleep(1)
            if not watch():
                return
        if watch() and process.returncode:
            raise AttemptError(f"verl ended with status {process.returncode}; see {folder / OUTPUT}, then run again")
    finally:
        for ending in (signal.SIGTERM, signal.SIGKILL):
            with suppress(ProcessLookupError):
                os.killpg(process.pid, ending)
            await asyncio.wait([keeping], timeout=30)
        keeping.cancel()


def saved_step(folder: Path) -> int:
    """verl names a checkpoint in this file only once it is whole."""
    marker = folder / CHECKPOINTS / "latest_checkpointed_iteration.txt"
    return int(marker.read_text()) if marker.exists() else 0


async def export_model(folder: Path, target: Path) -> None:
    checkpoint = folder / CHECKPOINTS / f"global_step_{saved_step(folder)}"
    shards = checkpoint / "actor" if (checkpoint / "actor").exists() else checkpoint
    with replacing(target) as partial:
        merge = ["python", "-m", "verl.model_merger", "merge", "--backend", "fsdp"]
        await run_verl([*merge, "--local_dir", str(shards), "--target_dir", str(partial)], folder)
        adapter = partial / "lora_adapter"
        if adapter.exists():
            merge_adapter(adapter, partial)


def merge_adapter(adapter: Path, folder: Path) -> None:
    import peft
    import torch
    import transformers

    kind = getattr(transformers, transformers.AutoConfig.from_pretrained(folder).architectures[0])  # it may see images
    base = kind.from_pretrained(folder, dtype=torch.float32)
    merged = peft.PeftModel.from_pretrained(base, adapter).merge_and_unload()
    for file in folder.glob("model*.safetensors*"):
        file.unlink()
    merged.save_pretrained(folder)
    shutil.rmtree(adapter)
