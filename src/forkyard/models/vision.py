"""Images for a local vision-language model: the ids that stand for each, and the tensors behind those."""

import base64
import io
from collections.abc import Sequence
from typing import Any

from forkyard.core.errors import PermanentError
from forkyard.core.records import digest


def picture(url: str) -> Any:
    from PIL import Image

    try:
        if not url.startswith("data:"):
            raise ValueError("a local model fetches nothing, so it must be a data: address")
        return Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("RGB")
    except (OSError, ValueError) as error:
        raise PermanentError(f"an image cannot be read: {error}") from None


class Vision:
    def __init__(self, processor: Any) -> None:
        self.processor = processor
        self.mark = str(processor.image_token)
        self.id: int = processor.tokenizer.convert_tokens_to_ids(self.mark)
        self._ids: dict[str, list[int]] = {}

    def expand(self, ids: Sequence[int], images: Sequence[str]) -> list[int]:
        """A chat template writes one mark for an image, and the model reads many."""
        waiting = iter(images)
        return [one for id in ids for one in (self._stand_in(next(waiting)) if id == self.id else [id])]

    def tensors(self, ids: Sequence[int], images: Sequence[str]) -> dict[str, Any]:
        """The model's further arguments for one sequence."""
        import torch

        found = dict(self._process(images))
        if "mm_token_type_ids" in found:
            found["mm_token_type_ids"] = (torch.tensor([ids]) == self.id).long()
        return {name: value for name, value in found.items() if name not in ("input_ids", "attention_mask")}

    def _stand_in(self, image: str) -> list[int]:
        key = digest(image)
        if key not in self._ids:
            self._ids[key] = self._process([image])["input_ids"][0].tolist()
            if len(self._ids) > 4096:
                del self._ids[next(iter(self._ids))]
        return self._ids[key]

    def _process(self, images: Sequence[str]) -> Any:
        shown = [[picture(image) for image in images]]
        text = [self.mark * len(images)]
        return self.processor(text=text, images=shown, add_special_tokens=False, return_tensors="pt")
