"""Each hosted service as a server on loopback, with a scripted model behind it."""

import re
import socket
import threading
from typing import NamedTuple

from models.providers.strict import chat
from models.providers.strict.claude import Claude
from models.providers.strict.converse import Converse
from models.providers.strict.gemini import Gemini
from models.providers.strict.responses import Responses
from models.providers.strict.wire import Refused, Said, require
from support import Endpoint

from forkyard import ModelSettings

CHAT = "/chat/completions"


class Offer(NamedTuple):
    model: str
    routes: dict  # the end of a path, and the format that is spoken there
    base: str = "/v1"


SERVICES = {
    "responses": Offer("responses/gpt-5.6", {"/responses": Responses, CHAT: chat.OpenAIReasoningChat}),
    "azure": Offer("azure/gpt-5.6", {"/responses": Responses, CHAT: chat.OpenAIReasoningChat}, "/openai/v1"),
    "anthropic": Offer("anthropic/claude-opus-5-5", {"/v1/messages": Claude}, ""),
    "bedrock": Offer("bedrock/us.anthropic.claude-opus-5-5", {"/converse": Converse}, ""),
    "gemini": Offer("gemini/gemini-3-flash-preview", {"enerateContent": Gemini}, ""),
    "openrouter-claude": Offer("openrouter/anthropic/claude-sonnet-4.6", {CHAT: chat.OpenRouterClaude}, "/api/v1"),
    "openrouter-gemini": Offer("openrouter/google/gemini-3-flash-preview", {CHAT: chat.OpenRouterGemini}, "/api/v1"),
    "ollama": Offer("ollama/qwen3:8b", {CHAT: chat.Ollama}),
    # These are all "any compatible server": only their answers tell them apart.
    "openai-chat": Offer("openai/gpt-4.1", {CHAT: chat.OpenAIChat}),
    "gemini-chat": Offer("openai/gemini-3-flash-preview", {CHAT: chat.GeminiChat}),
    "openrouter-chat": Offer("openai/google/gemini-3-flash-preview", {CHAT: chat.OpenRouterGemini}),
    "groq": Offer("openai/openai/gpt-oss-120b", {CHAT: chat.Groq}),
    "cerebras": Offer("openai/gpt-oss-120b", {CHAT: chat.Cerebras}),
    "deepseek": Offer("openai/deepseek-v4-flash", {CHAT: chat.DeepSeek}),
    "mistral": Offer("openai/mistral-large-latest", {CHAT: chat.Mistral}),
    "vllm": Offer("openai/Qwen/Qwen3-8B", {CHAT: chat.Vllm}),
}


def clerk(asked):
    """Cancels Ada's order in the `orders` world. It also plays her, the judge and the trial call."""
    system, results = " ".join(asked.texts("system")), asked.texts("result")
    if "yes/no question" in system:
        return Said('{"reason": "It was cancelled.", "answer": "yes"}')
    if "playing a person" in system:
        return Said("<DONE>" if "Done." in asked.texts("user") else "I am Ada.")
    if is_trial(asked):
        return Said(calls=[("ping", {"word": "hello"})]) if asked.tools and not results else Said("Hello.")
    if not any("Ada" in text for text in asked.texts("user")):
        return Said("What is your name?")
    orders = re.findall(r"order (\d+)", " ".join(results))
    if not orders:
        return Said("Let me look.", [("find", {"name": "Ada"}), ("find", {"name": "Alan"})])
    return Said("Done.") if "ok" in results else Said(calls=[("cancel", {"id": int(orders[0])})])


def is_trial(asked):
    return [tool.name for tool in asked.tools] in ([], ["ping"])


class Service(Endpoint):
    """`policy(asked)` gives what the model says, or (status, body, headers), or raises `Refused`."""

    shows_preflight = True

    def __init__(self, name):
        super().__init__()
        self.offer = SERVICES[name]
        self.wires = {route: wire() for route, wire in self.offer.routes.items()}
        self.url = self.url.removesuffix("/v1") + self.offer.base
        self.respond, self.policy, self.context = self.answer, clerk, 1_000_000
        self.asked, self.refused = [], []

    def settings(self, **changes):
        return ModelSettings(**{"name": self.offer.model, "base_url": self.url} | changes)

    @property
    def played(self):
        """The agent's requests that reached the model."""
        return [asked for asked in self.asked if not is_trial(asked)]

    @property
    def forgotten(self):
        """Of conversations with tools. The simulated user's is kept as words alone, which every service allows."""
        return [mark for asked in self.asked if asked.tools for mark in asked.forgotten]

    def at_step(self, step, *replies):
        """Give these replies, one a request, when the agent has had `step` results. After them the clerk goes on."""
        waiting = list(replies)

        def policy(asked):
            if is_trial(asked) or len(asked.texts("result")) != step or not waiting:
                return clerk(asked)
            if isinstance(reply := waiting.pop(0), Refused):
                raise reply
            return reply

        self.policy = policy

    def stop_listening(self):
        """Connections are refused, and the port stays this server's."""
        self.shutdown()
        self.socket.close()
        self.socket = socket.socket()
        self.server_bind()

    def listen_again(self):
        self.server_activate()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def answer(self, request):
        path = request["path"].partition("?")[0].removesuffix("-stream")
        wire = next((wire for route, wire in self.wires.items() if path.endswith(route)), None)
        if not wire:
            return 404, {"error": {"message": f"no route {path}"}}, {}
        try:
            require(path.startswith(self.offer.base), f"no route {path}", 404)
            wire.check_key(request["headers"])
            asked = wire.read(request)
            wire.fit(asked, self.context)
            self.asked.append(asked)
            said = self.policy(asked)
        except Refused as refused:
            self.refused.append(f"{refused.message} {refused.fields}")
            return refused.status, wire.error(refused), {}
        if isinstance(said, tuple):
            return said
        body = wire.write(request, asked, said)
        if not wire.streams(request):
            return 200, body, {}
        return 200, wire.encode_stream(body), {"content-type": wire.stream_type}
