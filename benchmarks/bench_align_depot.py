"""SmolLM2-360M on the `depot` test split: bare, with the interface that `align` generates, and with a written one.

It plays a real model hundreds of times, so it runs only when FORKYARD_ALIGN_OUT names a folder, where it resumes.

Each of the 30 test tasks is played twice under each interface, at temperature 0.7 with 6 steps. The written interface
is one untuned attempt by a model that knew the tools.
"""

import asyncio
import os
from pathlib import Path

from forkyard.improve.align.measuring import figures

from forkyard import Effort, ModelSettings, Plan, align, evaluate, read_layers

MODEL = ModelSettings(name="hf/HuggingFaceTB/SmolLM2-360M-Instruct", max_tokens=24, temperature=0.7)
PLAN = Plan(world="depot", model=MODEL, max_steps=6, concurrency=60, k=2)


async def main(out: Path) -> None:
    result = await align(PLAN, out / "generated", Effort(rounds=2))
    print(*result.versions, result.reason or f"kept {result.kept}", sep="\n", flush=True)
    written = read_layers(Path(__file__).with_name("depot_interface.yaml"))
    await evaluate(PLAN.model_copy(update={"split": "test", "layers": written}), out / "written")
    for transfer in result.transfers:
        print(f"bare: {transfer.before}\ngenerated: {transfer.after}\nwritten: {(own := figures(out / 'written'))}")
        share = transfer.gain.change / (own.success - transfer.before.success)
        print(f"the generated one has {share:.2f} of the written one's gain, with {transfer.gain.interval}")


if folder := os.environ.get("FORKYARD_ALIGN_OUT"):
    asyncio.run(main(Path(folder)))
else:
    print("skipped: set FORKYARD_ALIGN_OUT to a folder")
