"""The bytes that a model takes in each part of training."""

from bisect import bisect_right
from dataclasses import dataclass

from forkyard.models.packed_weights import PACKED_BYTES
from forkyard.models.registry import local_files
from forkyard.models.token_tree import KEPT_LOGITS, cache_bytes
from forkyard.train.data.packing import LOGIT_ROWS
from forkyard.train.memory.device import GB, Device
from forkyard.train.memory.shape import ModelShape, shape_of
from forkyard.train.recipes.methods import Grpo, StageSettings
from forkyard.train.recipes.recipe import Recipe

_PROCESS = GB // 2  # Python with torch and transformers, or CUDA's kernels and workspaces
_MOST_TOKENS = 1 << 22


def computes_in_bf16(recipe: Recipe, device: Device) -> bool:
    return device.has_bf16 if recipe.bf16 is None else recipe.bf16


def bytes_beside(recipe: Recipe, stage: StageSettings, device: Device, downloads: bool = True) -> int:
    """Of the teacher, the user and the judges that run in this process while the stage trains."""
    if not isinstance(stage, Grpo):
        return 0
    others = [stage.teacher and stage.teacher.model, recipe.user_model, recipe.judge_model, recipe.rubric_judge(stage)]
    local = {one.name for one in others if one and one.provider == "hf" and (downloads or local_files(one.model))}
    shapes = [shape_of(name) for name in local]
    return sum((2 if device.has_bf16 else 4) * shape.parameters + _packed(shape, device) for shape in shapes)


def _packed(shape: ModelShape, device: Device) -> int:
    return 0 if device.is_gpu else min(4 * shape.linear, PACKED_BYTES)


@dataclass(frozen=True)
class Footprint:
    """Of one stage. Sampling and updating take turns, so the peak is the larger of the two."""

    shape: ModelShape
    recipe: Recipe
    stage: StageSettings
    device: Device
    beside: int = 0  # bytes of other models

    def updating(self, tokens: int, targets: int, recompute: bool) -> int:
        """With a pack of so many tokens, of which `targets` are trained."""
        shape = self.shape
        # For the backward pass a layer keeps its norms in float32, and the inputs of attention and of each product.
        layer = 4 * 3 * shape.hidden + self._width * (2 * shape.hidden + 4 * shape.queries + 4 * shape.inner)
        kept = 4 * shape.hidden * shape.layers + layer if recompute else layer * shape.layers
        mask = (4 + 2) * tokens**2  # with the two masks of booleans that it is made from
        logits = (self._width + 3 * 4) * min(targets, LOGIT_ROWS) * shape.vocabulary
        cast = 2 * shape.linear if self._width == 2 and not self.recipe.lora else 0  # autocast's copies
        return self._resident + 4 * self._trained + cast + tokens * (kept + layer) + mask + logits

    def sampling(self, tokens: int, trains: bool = True) -> int:
        """With so many tokens in play. Before and after a stage, the model only samples."""
        shape = self.shape
        held = self._resident if trains else _PROCESS + self.beside + self._width * shape.parameters
        held += _packed(shape, self.device) + self._width * KEPT_LOGITS * shape.vocabulary
        per_token = 2 * self._width * shape.keys * shape.layers
        return held + min(tokens * per_token, cache_bytes(max(self.device.room - held, 0), self.device.is_gpu)) * 5 // 4

    def most_tokens(self, recompute: bool) -> int:
        """Of a pack that fits."""
        sizes = range(1, _MOST_TOKENS)
        return bisect_right(sizes, self.device.room, key=lambda tokens: self.updating(tokens, tokens, recompute))

    def most_plain_tokens(self) -> int:
        """Of a pack that is not recomputed."""
        return 0 if self.recipe.recompute else self.most_tokens(recompute=False)

    @property
    def _width(self) -> int:
        return 2 if computes_in_bf16(self.recipe, self.device) else 4

    @property
    def _trained(self) -> int:
        return self.recipe.lora.rank * self.shape.edges if self.recipe.lora else self.shape.parameters

    @property
    def _resident(self) -> int:
        """A trained weight is float32, and AdamW keeps two more numbers for it."""
        has_frozen = self.recipe.lora or self.stage.needs_reference
        return _PROCESS + self.beside + 12 * self._trained + (self._width * self.shape.parameters if has_frozen else 0)
