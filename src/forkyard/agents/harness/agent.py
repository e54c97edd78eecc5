"""Playing an attempt with a harness.

The world's instructions open the first message, since a harness has its own system prompt. The user's answer resumes
the harness or, where it cannot resume, starts it again with the conversation so far.
"""

import json
import os
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress

from forkyard import prompts
from forkyard.agents.harness.definition import Definition
from forkyard.agents.harness.gateway import open_gateway
from forkyard.agents.harness.host import Harness, HarnessHost
from forkyard.agents.harness.process import HOME, HarnessProcess
from forkyard.agents.harness.program import find_program
from forkyard.core.episodes import Reply
from forkyard.core.errors import BadInput, PermanentError, SandboxError
from forkyard.core.messages import Message, ToolSpec
from forkyard.core.protocols import Env, Model
from forkyard.sandbox.sandbox import Sandbox, Workplace
from forkyard.sandbox.spec import HOST
from forkyard.wire.proxy.recorder import RecordingProxy
from forkyard.wire.sandboxes import open_sandboxes

IMAGE = "FORKYARD_HARNESS_IMAGE"  # for a world that has no sandbox of its own


class HarnessAgent(Harness):
    def __init__(self, name: str, definition: Definition, small: bool) -> None:
        self.name, self.definition, self.small = name, definition, small

    def check_program(self) -> None:
        """Raises BadInput if its program is missing."""
        find_program(self.definition)

    async def run_on(self, host: HarnessHost, env: Env, model: Model, prefix: Sequence[Message]) -> None:
        program = find_program(self.definition)
        recorder = RecordingProxy(model, host.sees_images)
        host.adopt(recorder.transcript)
        recorder.tells_cuts = False  # pi would drop such a reply, and the model would get a second try
        async with AsyncExitStack() as stack:
            tools: Sequence[ToolSpec] = ()
            try:
                place = await host.workplace(program.mounts)
                own = place is None
                if place is None:
                    sandboxes = await stack.enter_async_context(open_sandboxes())
                    tools = env.briefing.tools
                    place = Workplace(await sandboxes.create(os.environ.get(IMAGE) or HOST, mounts=program.mounts))
            except BadInput as error:
                raise PermanentError(f"{self.name} needs a sandbox: {error}") from None
            port = await stack.enter_async_context(open_gateway(env, recorder))
            address = await stack.enter_async_context(place.box.bridge("gateway", "127.0.0.1", port))
            stack.push_async_callback(_clear, place.box)
            setup = self.definition.setup(self.small, bool(tools))
            process = HarnessProcess(self.name, program, setup, recorder, place, address, [tool.name for tool in tools])
            await process.write_files()
            # A terminal world's instructions are about its shell tool, which the harness does not use.
            prefix = prefix if own else [message for message in prefix if message.role != "system"]
            await self._converse(env, process, prefix, () if self.definition.mcp else tools)

    async def _converse(
        self, env: Env, process: HarnessProcess, prefix: Sequence[Message], listed: Sequence[ToolSpec]
    ) -> None:
        dialogue = _with_opening_calls(prefix, env.briefing.opening)
        deadline = time.monotonic() + min(self.definition.timeout, process.place.seconds)
        arguments = process.setup.start
        message = _first_message(dialogue, listed)
        while (reply := await process.run(arguments or (), message, deadline - time.monotonic())) is not None:
            answer = await env.step(Reply(text=reply))
            if answer.over:
                return
            dialogue += [Message(role="assistant", content=reply), Message(role="user", content=answer.text)]
            arguments = process.setup.resume or process.setup.start
            message = answer.text if process.setup.resume else _first_message(dialogue, listed)


def _with_opening_calls(prefix: Sequence[Message], opening: Sequence[Message]) -> list[Message]:
    """A harness takes one message, so calls that were made for it are told in the query."""
    *earlier, query = prefix[: len(prefix) - len(opening)]
    lines = [json.dumps(m.tool_calls[0].to_chat()["function"]) if m.tool_calls else m.content for m in opening]
    made = [prompts.render("harness_opening", calls="\n".join(lines))] if lines else []
    return [*earlier, query.model_copy(update={"content": "\n\n".join([query.content, *made])})]


def _first_message(dialogue: Sequence[Message], tools: Sequence[ToolSpec]) -> str:
    """A harness has its own system prompt, so the world's instructions open the user's message."""
    parts = [message.content for message in dialogue[:-1] if message.role == "system"]
    if tools:
        listing = "\n".join(f"- {tool.name}: {tool.description} {json.dumps(tool.parameters)}" for tool in tools)
        parts.append(prompts.render("harness_tools", tools=listing))
    earlier = [f"{m.role}: {m.content}" for m in dialogue[:-1] if m.role != "system" and m.content]
    if earlier:
        parts.append(prompts.render("harness_history", dialogue="\n".join(earlier)))
    return "\n\n".join([*parts, dialogue[-1].content])


async def _clear(box: Sandbox) -> None:
    """Its own files are no part of the work that is graded."""
    with suppress(OSError, SandboxError):
        await box.remove(HOME)
