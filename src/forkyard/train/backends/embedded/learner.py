"""The weights under training, and their optimiser."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from safetensors import SafetensorError

from forkyard.core.errors import BadInput, CheckFailed
from forkyard.files.writing import replacing
from forkyard.models.local import load_network, revision_of
from forkyard.models.pretrained import load
from forkyard.models.settings import ModelSettings
from forkyard.train.backends.embedded.fitting import PackFitter
from forkyard.train.backends.embedded.objective import clipped_loss, distillation_loss, divergence
from forkyard.train.backends.embedded.rounding import round_at_random, rounded
from forkyard.train.data.packing import Pack
from forkyard.train.data.samples import TrainingSample
from forkyard.train.memory.device import Device
from forkyard.train.memory.footprint import Footprint, bytes_beside, computes_in_bf16
from forkyard.train.memory.shape import shape_of
from forkyard.train.recipes.methods import Grpo, StageSettings
from forkyard.train.recipes.recipe import Recipe

_VISION_LAYERS = r"(.*\.)?(vision_\w+|visual)\..*"  # they stay frozen


def _adapted_layers(network: Any) -> list[Any]:
    return [layer for layer in network.modules() if isinstance(layer, peft.tuners.lora.LoraLayer)]


class Learner:
    """Dropout stays off, so that the sampler and the trainer are one policy. What is trained is held in float32."""

    def __init__(self, start: ModelSettings, recipe: Recipe, stage: StageSettings) -> None:
        self.name = start.name
        self.recipe = recipe
        self.stage = stage
        device = Device.here()
        bf16 = computes_in_bf16(recipe, device)
        self.saves_bf16 = bf16 and load(transformers.AutoConfig, start.name).dtype == torch.bfloat16
        self.frozen_dtype = torch.bfloat16 if bf16 else torch.float32
        self.network = network = load_network(start, self.frozen_dtype if recipe.lora else torch.float32)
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
            for layer in _adapted_layers(network):  # or each would keep a copy of its input, under autocast
                layer.cast_input_dtype_enabled = not bf16
        elif stage.needs_reference:
            self.frozen = load_network(start, self.frozen_dtype).requires_grad_(False)
        if bf16:
            for model in filter(None, [network, self.frozen]):
                model.forward = torch.autocast(model.device.type, torch.bfloat16)(model.forward)
        beside = bytes_beside(recipe, stage, device)
        self.fitter = PackFitter(network, Footprint(shape_of(start.name), recipe, stage, device, beside))
        self.trained = {name: weight for name, weight in network.named_parameters() if weight.requires_grad}
        self.optimizer = torch.optim.AdamW(
            self.trained.values(), recipe.rate(stage), weight_decay=stage.weight_decay, fused=True
        )

    def imitate(self, samples: Sequence[TrainingSample]) -> dict[str, float]:
        """Add the gradient of the mean negative log-likelihood of the targets."""
        return self.fitter.run(samples, partial(self._imitate, sum(len(sample.targets) for sample in samples)))

    def reinforce(self, samples: Sequence[TrainingSample], stage: Grpo) -> dict[str, float]:
        """Add the gradient of GRPO's loss, as a mean over all the targets."""
        return self.fitter.run(samples, partial(self._reinforce, stage, sum(len(one.targets) for one in samples)))

    def _imitate(self, tokens: int, packs: Iterable[Pack]) -> dict[str, float]:
        total = 0.0
        for pack in packs:
            loss = -pack.logprobs(self.network).sum() / tokens
            loss.backward()
            total += loss.item()
        return {"loss": total}

    def _reinforce(self, stage: Grpo, tokens: int, packs: Iterable[Pack]) -> dict[str, float]:
        temperature = self.recipe.model.temperature or 1.0
        totals = defaultdict[str, float](float)
        for pack in packs:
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
        """The end of training."""
        self.optimizer.state.clear()
        network = self._finished()
        with replacing(folder) as unfinished:
            try:
                network.save_pretrained(unfinished)
            except SafetensorError as error:
                raise BadInput(f"{folder}: {error}") from None
            load(transformers.AutoTokenizer, self.name).save_pretrained(unfinished)
            if self.network.vision:
                self.network.vision.processor.save_pretrained(unfinished)

    @torch.no_grad()
    def _finished(self) -> Any:
        """On the CPU. The adapter is merged in float32, a layer at a time: bfloat16 would round much of it away."""
        generator = torch.Generator().manual_seed(0)

        def store(module: Any) -> None:
            for weight in module.parameters():
                weight.data = rounded(weight.data, generator) if self.saves_bf16 else weight.data.float()

        for layer in _adapted_layers(self.network.cpu()):
            base = layer.get_base_layer().float()
            layer.merge()
            store(base)
        network = self.adapted.unload() if self.adapted else self.network
        store(network)
        return network

    @torch.no_grad()
    def _reference(self, pack: Pack, temperature: float) -> torch.Tensor:
        if self.frozen:
            return pack.logprobs(self.frozen, temperature)
        with self.adapted.disable_adapter():
            return pack.logprobs(self.network, temperature)
