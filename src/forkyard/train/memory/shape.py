"""A model's sizes, from its configuration alone."""

import warnings
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import peft
import torch
import transformers
from transformers.pytorch_utils import Conv1D

from forkyard.core.errors import BadInput
from forkyard.models.pretrained import load
from forkyard.models.registry import local_files


@dataclass(frozen=True)
class ModelShape:
    parameters: int
    linear: int  # parameters of the linear layers, with the head
    edges: int  # parameters of a LoRA adapter of rank 1
    layers: int
    hidden: int
    queries: int  # the width of all heads together
    keys: int
    inner: int  # the width of the MLP that a token goes through
    vocabulary: int

    @classmethod
    def of(cls, config: Any) -> Self:
        with torch.device("meta"), warnings.catch_warnings(action="ignore"):
            network = _kind_of(config).from_config(config)
            parameters = network.num_parameters()
            linear = sum(one.weight.numel() for one in network.modules() if isinstance(one, torch.nn.Linear | Conv1D))
            with suppress(ValueError):  # a family that takes no such adapter can still be trained whole
                peft.get_peft_model(network, peft.LoraConfig(r=1, target_modules="all-linear"))
        text = config.get_text_config()
        hidden, heads = _size(text, "hidden_size"), _size(text, "num_attention_heads") or 1
        head = _size(text, "head_dim") or hidden // heads
        width = _size(text, "moe_intermediate_size") or _size(text, "intermediate_size") or 4 * hidden
        return cls(
            parameters=parameters,
            linear=linear,
            edges=network.num_parameters() - parameters,
            layers=text.num_hidden_layers,
            hidden=hidden,
            queries=heads * head,
            keys=(_size(text, "num_key_value_heads") or heads) * head,
            inner=width * (_size(text, "num_experts_per_tok") or 1),
            vocabulary=text.vocab_size,
        )


def shape_of(name: str) -> ModelShape:
    """From the files on this machine, if they are there."""
    files = local_files(name.partition("/")[2])
    return ModelShape.of(load(transformers.AutoConfig, f"hf/{files}" if files else name))


def _kind_of(config: Any) -> Any:
    if type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        return transformers.AutoModelForCausalLM
    if type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return transformers.AutoModelForImageTextToText
    raise BadInput(f"a {config.model_type} model is not a causal language model, so it cannot be trained")


def _size(text: Any, name: str) -> int:
    """The largest, where layers differ, and 0 for a model that has no such thing."""
    values = [getattr(layer, name, None) or 0 for layer in text.per_layer_config or [text]]
    return int(max(max(value) if isinstance(value, list) else value for value in values))
