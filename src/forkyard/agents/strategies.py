"""Ways to prompt one model for the next action. Each keeps the loop of the `tools` agent."""

import json
from collections.abc import Sequence
from typing import Protocol, cast

from forkyard import prompts
from forkyard.agents.builtin import ToolsAgent
from forkyard.core.messages import Completion, Message, ToolSpec
from forkyard.core.protocols import Env, Model


class Drafting(Protocol):
    """The runner's model. A draft is paid for, and counts as a reply only once it is settled on."""

    async def draft(self, messages: Sequence[Message], tools: Sequence[ToolSpec] = ()) -> Completion: ...

    def settle(self, draft: Completion, asked: Sequence[Message]) -> None: ...


class React(ToolsAgent):
    prompt = "react"

    async def run(self, env: Env, model: Model, prefix: Sequence[Message]) -> None:
        await super().run(env, model, _instructed(prefix, prompts.source(self.prompt)))


class SelfConsistency(ToolsAgent):
    """The commonest action of three samples. The first wins a tie."""

    async def reply(self, model: Model, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> Message:
        drafts = [await cast(Drafting, model).draft(messages, tools) for _ in range(3)]
        votes = [_action(draft.message) for draft in drafts]
        chosen = drafts[votes.index(max(votes, key=votes.count))]
        cast(Drafting, model).settle(chosen, messages)
        return chosen.message


class SelfRefine(ToolsAgent):
    """A draft, and then a review of it. Only the review's reply stays in the conversation."""

    prompt = "refine"

    async def reply(self, model: Model, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> Message:
        draft = await cast(Drafting, model).draft(messages, tools)
        review = Message(role="user", content=prompts.render(self.prompt, draft=_action(draft.message)))
        return await super().reply(model, [*messages, review], tools)


class Planning(ToolsAgent):
    """One plan before the first step, which is never revised."""

    prompt = "planning"
    resumable = False  # the plan is no part of the conversation

    async def run(self, env: Env, model: Model, prefix: Sequence[Message]) -> None:
        tools = "\n".join(tool.model_dump_json() for tool in env.briefing.tools)
        ask = Message(role="user", content=prompts.render(self.prompt, tools=tools))
        plan = (await cast(Drafting, model).draft([*prefix, ask])).message.content
        await super().run(env, model, _instructed(prefix, prompts.render("planning_kept", plan=plan)))


def _instructed(prefix: Sequence[Message], text: str) -> list[Message]:
    first, *rest = prefix
    if first.role != "system":
        return [Message(role="system", content=text), *prefix]
    return [first.model_copy(update={"content": f"{first.content}\n\n{text}"}), *rest]


def _action(reply: Message) -> str:
    """Its calls without their ids and the words around them, or else its words."""
    calls = [{"tool": call.name, "arguments": call.arguments} for call in reply.tool_calls]
    return json.dumps(calls or {"say": reply.content.strip()}, ensure_ascii=False, sort_keys=True)
