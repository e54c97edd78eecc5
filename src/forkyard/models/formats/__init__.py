"""How each family of models spells tool calls and reasoning. Each format reads what it writes."""

from forkyard.models.formats.base import Format
from forkyard.models.formats.compact import Compact, Olmo
from forkyard.models.formats.gemma import Gemma
from forkyard.models.formats.harmony import Harmony
from forkyard.models.formats.tagged import DeepSeek, Glm, Hermes, QwenXml
from forkyard.models.formats.untagged import Granite, Llama, Mistral

# A template is tried against these in order. Several formats have `<tool_call>`, so `hermes` comes after them.
FORMATS: dict[str, Format] = {
    "harmony": Harmony(),
    "gemma": Gemma(),
    "glm": Glm(),
    "qwen-xml": QwenXml(),
    "deepseek": DeepSeek(),
    "mistral": Mistral(),
    "granite": Granite(),
    "olmo": Olmo(),
    "hermes": Hermes(),
    "llama": Llama(),
    "compact": Compact(),
}
