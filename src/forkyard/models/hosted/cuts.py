"""Noticing that a server cut the prompt and did not say so, as Ollama does. Only its count of tokens shows it."""

from collections.abc import Sequence
from functools import lru_cache

from forkyard.core.messages import Message, PromptSize, ToolSpec

_ENOUGH_WORDS = 20


def size_of(messages: Sequence[Message], tools: Sequence[ToolSpec], tokens: int) -> PromptSize:
    """Each word takes a token at least, in any tokenizer."""
    texts = [*(message.content for message in messages), *(tool.description for tool in tools)]
    words = sum(map(_words, texts))
    return PromptSize(words=words, images=sum(len(message.images) for message in messages), tokens=tokens)


@lru_cache(maxsize=1024)  # every turn repeats the instructions, the tools and the turns before
def _words(text: str) -> int:
    return len(text.split())


def was_cut(now: PromptSize, messages: Sequence[Message], is_ollama: bool) -> bool:
    """Some servers give made-up counts, so another's are trusted only once they have grown with the conversation."""
    sizes = [m.provider_reply.prompt for m in messages if m.provider_reply and m.provider_reply.prompt]
    trusted = is_ollama or (len(sizes) > 1 and sizes[1].tokens - sizes[0].tokens >= sizes[1].words - sizes[0].words > 0)
    if not (trusted and now.tokens):
        return False
    if now.tokens < now.words:
        return True
    if not sizes or sizes[-1].images or now.images:
        return False
    added = now.words - sizes[-1].words
    droppable = sum(len(message.reasoning) for message in messages)  # a template may leave earlier reasoning out
    return added >= _ENOUGH_WORDS and now.tokens - sizes[-1].tokens + droppable < added / 2
