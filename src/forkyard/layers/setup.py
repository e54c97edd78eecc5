"""Layers that act before the agent does."""

import shlex
from typing import Annotated, ClassVar

from pydantic import Field

from forkyard.core.episodes import Briefing, Observation
from forkyard.core.errors import LayerError
from forkyard.core.messages import Message, ToolCall
from forkyard.core.tasks import SolutionCall
from forkyard.core.text import shorten
from forkyard.layers.base import Layer, LayerContext, refuse_to_speak, require_tools
from forkyard.worlds.starts import open_with

_SHIMS = "/tmp/.local/bin"


class Setup(Layer):
    """What its calls change is graded as the agent's work."""

    actions: tuple[SolutionCall, ...] = Field(min_length=1)
    show: bool = True  # as the agent's own first turns

    shorthand: ClassVar[str] = "actions"

    async def start(self, context: LayerContext) -> None:
        require_tools([action.tool for action in self.actions], context)
        for action in self.actions:
            refuse_to_speak(action.tool)
        context.state["opening"] = [message.model_dump() for message in await open_with(context.env, self.actions)]

    def brief(self, briefing: Briefing, context: LayerContext) -> Briefing:
        shown = map(Message.model_validate, context.state.get("opening", ()) if self.show else ())
        return briefing.model_copy(update={"opening": (*briefing.opening, *shown)})


class Denied(Layer):
    """Files of a terminal world that cannot be written until the agent changes their mode."""

    paths: tuple[str, ...] = Field(default=(".",), min_length=1)

    shorthand: ClassVar[str] = "paths"

    async def start(self, context: LayerContext) -> None:
        paths = shlex.join(path if path.startswith(("/", ".")) else f"./{path}" for path in self.paths)
        held = f'for p in {paths}; do [ ! -w "$p" ] || {{ echo "this runtime lets root write $p"; exit 1; }}; done'
        await _shell(context, f"chmod -R a-w {paths} && {held}")


class Broken(Layer):
    """A broken copy of each program comes first on the agent's PATH. The real one, and the tests, are untouched."""

    programs: tuple[Annotated[str, Field(pattern=r"^\w[\w.+-]*$")], ...] = Field(
        default=("python", "python3", "pip"), min_length=1
    )

    shorthand: ClassVar[str] = "programs"

    async def start(self, context: LayerContext) -> None:
        shim = shlex.quote('#!/bin/sh\necho "$0: error while loading shared libraries: libcore.so.1" >&2\nexit 127')
        write = f"for p in {' '.join(self.programs)}; do printf '%s\\n' {shim} >$p && chmod +x $p || exit; done"
        await _shell(context, f"mkdir -p {_SHIMS} && cd {_SHIMS} && {write}")

    async def call(self, call: ToolCall, context: LayerContext) -> Observation:
        command = call.arguments.get("command")
        if call.name == "shell" and isinstance(command, str) and command.strip():
            arguments = call.arguments | {"command": f"PATH={_SHIMS}:$PATH; {command}"}
            call = call.model_copy(update={"arguments": arguments})
        return await context.step(call)


async def _shell(context: LayerContext, command: str) -> None:
    require_tools(["shell"], context)
    observation = await context.step(ToolCall(name="shell", arguments={"command": command}))
    if "[exit status 0]" not in observation.text:
        raise LayerError(f"a layer could not prepare the terminal: {shorten(observation.text)}")
