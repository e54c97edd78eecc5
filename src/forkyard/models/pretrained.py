"""Reading a model's files, from the Hugging Face Hub or a folder."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import transformers

from forkyard.core.errors import BadInput
from forkyard.models.codec import Codec
from forkyard.models.settings import ModelSettings
from forkyard.models.token_model import TEMPLATE_VARIABLES
from forkyard.models.vision import Vision


def load(kind: Any, name: str, **options: Any) -> Any:
    """`name` is PROVIDER/REPO_OR_FOLDER."""
    source = name.partition("/")[2]
    folder = Path(source).expanduser()
    if source.startswith(("/", ".", "~")) and not folder.is_dir():
        raise BadInput(f"{name}: no such folder")
    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()
    try:
        return kind.from_pretrained(str(folder) if folder.is_dir() else source, **options)
    except (OSError, ValueError) as error:
        raise BadInput(f"{name} could not be loaded: {str(error).splitlines()[0]}") from None


def sees(settings: ModelSettings) -> bool:
    """A model that also loads for text alone sees images only when it is asked to."""
    if settings.provider != "hf":
        return False
    kind = type(load(transformers.AutoConfig, settings.name))
    if kind not in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        if settings.vision is not None:
            raise BadInput(f"{settings.name} is not a vision-language model, so leave out `vision`")
        return False
    return settings.vision is not None or kind not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING


def load_vision(settings: ModelSettings) -> Vision | None:
    if not sees(settings):
        return None
    try:
        return Vision(load(transformers.AutoProcessor, settings.name, **settings.vision or {}))
    except ImportError as error:
        raise BadInput(f"{settings.name} needs a package for its images: {' '.join(str(error).split())}") from None


def load_codec(settings: ModelSettings) -> Codec:
    _refuse_unread(settings)
    name = settings.name
    vision = load_vision(settings)
    tokenizer = load(transformers.AutoTokenizer, name)
    if vision:
        tokenizer.chat_template = vision.processor.chat_template or tokenizer.chat_template
    codec = Codec(
        tokenizer, settings.call_format, vision, settings.thinking, settings.extra_body.get(TEMPLATE_VARIABLES)
    )
    with suppress(BadInput):  # the file is optional
        ends = load(transformers.GenerationConfig, name).eos_token_id
        codec.stops |= set(ends if isinstance(ends, list) else [] if ends is None else [ends])
    return codec


def _refuse_unread(settings: ModelSettings) -> None:
    if not isinstance(settings.extra_body.get(TEMPLATE_VARIABLES, {}), dict):
        raise BadInput(f'{TEMPLATE_VARIABLES} must be an object, such as {{"enable_thinking": false}}')
    if settings.provider != "hf":
        if settings.vision is not None:
            raise BadInput(f"{settings.name} is sent no images, so leave out `vision`")
        return
    unread = sorted(settings.extra_body.keys() - {TEMPLATE_VARIABLES})
    if unread:
        raise BadInput(f"{settings.name} reads only {TEMPLATE_VARIABLES} from extra_body, so leave out {unread[0]}")
    if settings.base_url or settings.key_env:
        raise BadInput(
            f"{settings.name} runs in this process, so it takes no address or key. "
            "For a server, name the model with vllm/, sglang/, llamacpp/ or openai/"
        )


def context_of(config: Any) -> int:
    return getattr(config.get_text_config(), "max_position_embeddings", None) or 1 << 30
