"""The samples of a supervised stage, for verl's trainer. They are ids already, so it applies no template."""

import json
from pathlib import Path
from typing import Any

import torch

from forkyard.models.pretrained import load_vision
from forkyard.models.settings import ModelSettings
from forkyard.train.backends.verl.commands import MODEL


class Samples(torch.utils.data.Dataset[dict[str, Any]]):
    def __init__(self, parquet_files: str, **_: Any) -> None:
        self.lines = Path(parquet_files).read_text(encoding="utf-8").splitlines()
        self.vision = load_vision(ModelSettings.model_validate_json(Path(parquet_files).with_name(MODEL).read_bytes()))

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, index: int) -> dict[str, Any]:
        row = json.loads(self.lines[index])
        ids = torch.tensor(row["ids"])
        mask = torch.zeros_like(ids).index_fill(0, torch.tensor(row["targets"]), 1)
        item: dict[str, Any] = {"input_ids": ids, "position_ids": torch.arange(len(ids)), "loss_mask": mask}
        if self.vision:
            tensors = self.vision.tensors(row["ids"], row["images"]) if row["images"] else {}
            tensors.pop("mm_token_type_ids", None)
            if tensors:
                item["multi_modal_inputs"] = tensors
            if "Qwen2VL" in type(self.vision.processor.image_processor).__name__:  # a position has four coordinates
                from verl.models.transformers.qwen2_vl import get_rope_index

                grid = get_rope_index(self.vision.processor, ids, tensors.get("image_grid_thw"))
                item["position_ids"] = torch.cat([item["position_ids"][None], grid])
        return item
