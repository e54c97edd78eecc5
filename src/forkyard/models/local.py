"""A model from the Hugging Face Hub or a folder, run in this process."""

import ctypes
import gc
from typing import Any

import torch
import transformers

from forkyard.core.errors import BadInput
from forkyard.core.records import digest
from forkyard.models.batcher import Batcher
from forkyard.models.pretrained import context_of, load, load_codec, load_vision
from forkyard.models.settings import ModelSettings
from forkyard.models.token_model import TokenModel


def load_network(settings: ModelSettings, dtype: torch.dtype | None = None) -> Any:
    """Its `vision` turns images into its arguments, and is None if it sees none."""
    gc.collect()  # an earlier stage's weights are in reference cycles, and a full device starts no collection
    release_memory()
    gpu = torch.cuda.is_available()
    vision = load_vision(settings)
    kind = transformers.AutoModelForImageTextToText if vision else transformers.AutoModelForCausalLM
    network = load(kind, settings.name, dtype=dtype or ("auto" if gpu else torch.float32))
    network.vision = vision
    return (_on_gpu(network, settings.name) if gpu else network).eval()


def release_memory() -> None:
    """glibc keeps what a thread has freed for that thread, so sampling's peak and an update's would add up."""
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    if trim:
        trim(0)


def _on_gpu(network: Any, name: str) -> Any:
    torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for each shape, and nearly every pass has its own
    try:
        return network.cuda()
    except torch.OutOfMemoryError:
        size = f"{network.get_memory_footprint() / 2**30:.1f} GiB in {str(network.dtype).removeprefix('torch.')}"
        raise BadInput(
            f"{name} takes {size}, more than the GPU has free. Choose another with CUDA_VISIBLE_DEVICES; "
            "an empty value takes the CPU"
        ) from None


def revision_of(network: Any) -> str:
    """A fine-tuned copy has the same name and sizes, so a resume tells them apart by a few of the weights."""
    return digest([p.detach().flatten()[:: 1 + p.numel() // 16].float().tolist() for p in network.parameters()])


class Weights:
    """A loaded model, which the agent, the user and the judge may share."""

    def __init__(self, network: Any) -> None:
        self.revision = revision_of(network)
        self.batcher = Batcher(network)

    def model(self, settings: ModelSettings) -> TokenModel:
        return TokenModel(load_codec(settings), self.batcher.sample, settings, context_of(self.batcher.model.config))
