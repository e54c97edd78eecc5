"""The weights under training, and their optimiser."""

import copy
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from safetensors import SafetensorError
from transformers.modeling_layers import GradientCheckpointingLayer

from forkyard.core.errors import BadInput, CheckFailed
from forkyard.files.writing import replacing
from forkyard.models.local import load_network, revision_of
from forkyard.models.pretrained import load
from forkyard.models.settings import ModelSettings
from forkyard.train.backends.embedded.objective import clipped_loss, distillation_loss, divergence
from forkyard.train.backends.embedded.rounding import round_at_random
from forkyard.train.data.packing import Pack, packs
from forkyard.train.data.samples import TrainingSample
from forkyard.train.recipes.methods import Grpo, StageSettings
from forkyard.train.recipes.recipe import Recipe

_VISION_LAYERS = r"(.*\.)?(vision_\w+|visual)\..*"  # they stay frozen


class Learner:
    """Dropout stays off, so that the sampler and the trainer are one policy. What is trained is held in float32."""

    def __init__(self, start: ModelSettings, recipe: Recipe, stage: StageSettings) -> None:
        self.name = start.name
        self.recipe = recipe
        self.stage = stage
        capable = torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
        bf16 = capable if recipe.bf16 is None else recipe.bf16
        self.network = network = load_network(start, torch.bfloat16 if bf16 and recipe.lora else torch.float32)
        self.origin = revision_of(network)
        self.adapted: Any = None
        self.frozen: Any = None
        for name, weight in network.named_parameters():
            weight.requires_grad_(weight.requires_grad and not re.fullmatch(_VISION_LAYERS, name))
        lora = recipe.lora
        if lora:
            if bf16:
                round_at_random(network, start.name)
            torch.manual_seed(recipe.seed)
            config = peft.LoraConfig(
                r=lora.rank,
                lora_alpha=lora.alpha,
                target_modules="all-linear",
                exclude_modules=network.vision and _VISION_LAYERS,
            )
            self.adapted = peft.get_peft_model(network, config).eval()  # it changes `network` in place
        elif stage.needs_reference:
            self.frozen = copy.deepcopy(network).requires_grad_(False)
        if bf16:
            for model in filter(None, [network, self.frozen]):
                model.forward = torch.autocast(model.device.type, torch.bfloat16)(model.forward)
        if recipe.recompute:
            network.activation_checkpointing_enable()
            network.disable_input_require_grads()
            for layer in network.modules():  # a layer recomputes only in training mode; dropout is in its parts
                layer.training = isinstance(layer, GradientCheckpointingLayer)
        self.trained = {name: weight for name, weight in network.named_parameters() if weight.requires_grad}
        self.optimizer = torch.optim.AdamW(
            self.trained.values(), recipe.rate(stage), weight_decay=stage.weight_decay, fused=True
        )

    def imitate(self, samples: Sequence[TrainingSample]) -> dict[str, float]:
        """Add the gradient of the mean negative log-likelihood of the targets."""
        tokens = sum(len(sample.targets) for sample in samples)
        total = 0.0
        for pack in packs(samples, self.network):
            loss = -pack.logprobs(self.network).sum() / tokens
            loss.backward()
            total += loss.item()
        return {"loss": total}

    def reinforce(self, samples: Sequence[TrainingSample], stage: Grpo) -> dict[str, float]:
        """Add the gradient of GRPO's loss, as a mean over all the targets."""
        tokens = sum(len(sample.targets) for sample in samples)
        temperature = self.recipe.model.temperature or 1.0
        totals = defaultdict[str, float](float)
        for pack in packs(samples, self.network):
            reference = self._reference(pack, temperature) if stage.kl else None
            new = pack.logprobs(self.network, temperature)
            old, advantage = new.new_tensor([(p, s.advantage) for s in pack.samples for p in s.logprobs]).T
            supplied = new.new_tensor([s.supplied for s in pack.samples for _ in s.targets], dtype=torch.bool)
            old = torch.where(supplied, new.detach(), old)
            figures = {"loss": clipped_loss(new, old, advantage, stage), "surprisal": -old}
            figures["ratio_error"] = ((new - old).exp() - 1).abs()
            if reference is not None:
                figures["kl"] = divergence(new, reference)
                figures["loss"] = figures["loss"] + stage.kl * figures["kl"]
            teacher = stage.teacher
            if teacher:
                theirs = new.new_tensor([p for s in pack.samples for p in s.teacher])
                figures["divergence"] = old - theirs
                figures["loss"] = figures["loss"] + teacher.weight * distillation_loss(new, old, theirs, teacher)
            (figures["loss"].sum() / tokens).backward()
            for name, values in figures.items():
                totals[name] += values.sum().item() / tokens
        return dict(totals)

    def step(self) -> dict[str, float]:
        norm = torch.nn.utils.clip_grad_norm_(self.trained.values(), self.stage.max_grad_norm).item()
        if not math.isfinite(norm):
            raise CheckFailed("the gradient is not finite, so no step was taken; lower learning_rate")
        self.optimizer.step()
        self.optimizer.zero_grad()
        return {"grad_norm": norm}

    def save(self, folder: Path) -> None:
        """The end of training. An adapter is merged in float32, since bfloat16 would round much of it away."""
        network = self.adapted.cpu().float().merge_and_unload() if self.adapted else self.network
        with replacing(folder) as partial:
            try:
                network.save_pretrained(partial)
            except SafetensorError as error:
                raise BadInput(f"{folder}: {error}") from None
            load(transformers.AutoTokenizer, self.name).save_pretrained(partial)
            if self.network.vision:
                self.network.vision.processor.save_pretrained(partial)

    @torch.no_grad()
    def _reference(self, pack: Pack, temperature: float) -> torch.Tensor:
        if self.frozen:
            return pack.logprobs(self.frozen, temperature)
        with self.adapted.disable_adapter():
            return pack.logprobs(self.network, temperature)
