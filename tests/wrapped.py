"""Playing scripted replies under layers, and scripted agents for `orders`. They test plumbing, nothing more."""

import random
import re

from support import Scripted, call, play

from forkyard import open_world
from forkyard.agents.builtin import ToolsAgent
from forkyard.layers.files import open_layers
from forkyard.rollout.config import RolloutConfig
from forkyard.worlds.registry import BUNDLED

ORDERS = BUNDLED / "orders"
FIND, CANCEL = call("find", name="Ada"), call("cancel", id=445)


async def played(specs, *replies, world="orders", task="cancel-ada", attempt=0, seed=0, says="Done.", **models):
    async with open_world(world) as opened, open_layers(specs) as layers:
        config = RolloutConfig(ToolsAgent(), {"agent": Scripted(*replies, says), **models}, layers, seed=seed)
        return await play(opened, next(t for t in opened.tasks if t.id == task), attempt, config)


def texts(episode):
    return [step.observation.text for step in episode.steps[:-1]]


def canceller(finds=1.0, finishes=1.0, retries=False):
    """For `endpoint.respond`: looks the order up and cancels it, each by a chance. It may retry after an error."""
    dice = random.Random(0)

    def respond(request):
        if not any(tool["function"]["name"] == "find" for tool in request.get("tools", ())):
            return "Hello."
        query = next(m["content"] for m in request["messages"] if m["role"] == "user")
        results = [m["content"] for m in request["messages"] if m["role"] == "tool"]
        if results and not retries and not re.search(r"order \d", results[-1]):
            return "Done."
        if not (found := re.search(r"order (\d+)", "\n".join(results))):
            if (
                not (name := re.search(r"\b(?!Hi|My|This|Cancel|Please|Could)([A-Z][a-z]+)", query))
                or "cancel" not in query.lower()
            ):
                return "Sorry."
            return call("find", name=name[1]) if results or dice.random() < finds else "Sorry."
        return "Done." if "ok" in results or dice.random() >= finishes else call("cancel", id=int(found[1]))

    return respond
