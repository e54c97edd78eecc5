"""The dry run's estimate of peak memory, as a ratio of the peak that `forkyard train` then reaches.

The manual's figures are from two supervised and two GRPO steps on `orders`, of SmolLM2-135M and 360M, with LoRA and
with all parameters.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

MODELS = ["hf/HuggingFaceTB/SmolLM2-135M-Instruct", "hf/HuggingFaceTB/SmolLM2-360M-Instruct"]
STAGES = [
    {"sft": {"data": "solutions", "limit": 16}},
    {"grpo": {"steps": 2, "groups": 2, "group_size": 8, "supply": True}},
]
TRAIN = """
import asyncio, resource, sys, torch, forkyard
asyncio.run(forkyard.run_recipe(sys.argv[1], sys.argv[2]))
resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(torch.cuda.max_memory_reserved() if torch.cuda.is_available() else resident)
"""


def output(*arguments: object) -> str:
    return subprocess.run([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, text=True, check=True).stdout


def measure(model: str, lora: dict[str, int] | None) -> None:
    recipe = {"world": "orders", "model": {"name": model, "max_tokens": 24}, "max_steps": 4, "lora": lora}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "recipe.yaml")
        file.write_text(json.dumps(recipe | {"stages": STAGES, "evaluate": None}))
        peak = int(output("-c", TRAIN, file, Path(folder, "out"))) / 1e9  # first, since it downloads the model
        estimate = json.loads(output("-m", "forkyard", "train", file, "--dry-run", "--json"))["memory_gb"]
    trained = "LoRA" if lora else "all parameters"
    print(f"{model}, {trained}: estimated {estimate:.2f} GB, measured {peak:.2f} GB, {estimate / peak:.2f}", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or MODELS:
        for adapter in ({"rank": 16}, None):
            measure(name, adapter)
