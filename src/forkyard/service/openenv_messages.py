"""What an OpenEnv client sends, and what it gets."""

import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, TypeAdapter

from forkyard.core.messages import Message, ToolCall
from forkyard.core.records import Record
from forkyard.experiment.trainer_attempts import TRAIN, AttemptScore


class OpenEnvReset(Record):
    task: str | None = None  # by default, the seed chooses
    split: str = TRAIN
    seed: int | None = Field(default=None, ge=0, lt=1 << 63)
    episode_id: str | None = Field(default=None, max_length=255)  # the caller's own name for it


class _Action(Record):
    metadata: dict[str, Any] = {}  # OpenEnv's own actions have it


class ListToolsStep(_Action):
    type: Literal["list_tools"]


class CallToolStep(_Action):
    type: Literal["call_tool"]
    tool_name: str
    arguments: dict[str, Any] = {}

    def message(self, id: str) -> Message:
        call = ToolCall.from_json(self.tool_name, json.dumps(self.arguments), id)
        return Message(role="assistant", tool_calls=(call,))


class _Function(BaseModel):
    name: str
    arguments: str


class _ChatCall(BaseModel):
    id: str = ""
    function: _Function


class ReplyStep(_Action):
    """The model's message, as in Chat Completions. Without calls, it is words for the user."""

    type: Literal["reply"]
    role: Literal["assistant"] = "assistant"
    content: str | None = None
    tool_calls: list[_ChatCall] | None = None

    def message(self, id: str) -> Message:
        calls = tuple(
            ToolCall.from_json(call.function.name, call.function.arguments, call.id or f"{id}_{place}")
            for place, call in enumerate(self.tool_calls or ())
        )
        return Message(role="assistant", content=self.content or "", tool_calls=calls)


class StopStep(_Action):
    """Have the episode graded as it stands."""

    type: Literal["stop"]


AnyStep = ListToolsStep | CallToolStep | ReplyStep | StopStep
STEPS: TypeAdapter[AnyStep] = TypeAdapter(Annotated[AnyStep, Field(discriminator="type")])


class OpenEnvObservation(Record):
    """Only what the model may read. OpenEnv's MCP client knows the kind of answer by `tools` and `tool_name`."""

    messages: list[dict[str, Any]] = []  # to add to the conversation, as in Chat Completions
    chat_tools: list[dict[str, Any]] | None = None  # at first, and whenever they change
    tools: list[dict[str, Any]] | None = None
    tool_name: str | None = None
    result: str | None = None
    rejected: bool | None = None


class OpenEnvState(Record):
    episode_id: str | None = None
    step_count: int = 0
    task: str | None = None
    score: AttemptScore | None = None


class RpcRequest(Record):
    jsonrpc: Literal["2.0"]
    method: str
    params: dict[str, Any] = {}
    id: str | int | None = None
