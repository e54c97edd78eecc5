"""The records in a dataset's files, and reading YAML into them."""

from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import PydanticSerializationError, to_jsonable_python

from forkyard.core.errors import BadInput
from forkyard.core.records import explain

Model = TypeVar("Model", bound=BaseModel)
Configs = Annotated[dict[str, dict[str, Any] | None], BeforeValidator(lambda value: value or {})]
Fixtures = dict[str, dict[str, Any]]


class Lenient(BaseModel):
    """The format ignores keys that it does not know."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class ToolEntry(Lenient):
    """A built-in tool of an agent, or an entry in a scenario's allow-list."""

    name: str
    description: str = ""
    input_schema: dict[str, Any] = {"type": "object", "properties": {}}
    override_description: str | None = None
    override_arg_description: dict[str, str] | None = None
    direct_response: str | None = None
    is_end_turn: bool = False


class AgentFile(Lenient):
    system_instructions: str
    builtin_tools: list[ToolEntry]


class Scenario(Lenient):
    world_state: Configs
    tools: list[ToolEntry]
    bot_instructions: str | None = None
    tags: list[str] = []
    fixtures: Fixtures = {}


class Conftest(Lenient):
    fixtures: Fixtures = {}


class HistoryRange(Lenient):
    key: str
    start: int | str = 0
    end: str = ""


class CaseHeader(Lenient):
    scenario: str
    query: str = Field(min_length=1)
    user_context: str | None = None
    bot_instructions: str | None = None
    init: Configs = {}
    history: HistoryRange | str | None = None
    tags: list[str] = []
    max_user_sim_turns: int = Field(10, ge=0)
    max_agent_sim_turns: int | None = Field(None, ge=0)
    format_query: bool = False  # ThinkingBox's loader drops it too


class YamlCase(CaseHeader):
    uid: str
    test_code: str | None = None


class YamlCases(Lenient):
    test_cases: list[YamlCase]


class PastCall(Lenient):
    T: Literal["ToolCall"] = "ToolCall"
    name: str
    arguments: dict[str, Any]
    id: str = ""
    metadata: dict[str, Any] = {}


class PastCalls(Lenient):
    T: Literal["ParallelToolCall"] = "ParallelToolCall"
    tool_calls: list[PastCall]
    metadata: dict[str, Any] = {}


class PastText(Lenient):
    T: Literal["Text"] = "Text"
    role: Literal["system", "user", "assistant"]
    content: str
    metadata: dict[str, Any] = {}


class PastResponse(Lenient):
    T: Literal["ToolResponse"] = "ToolResponse"
    name: str
    content: str
    id: str = ""
    metadata: dict[str, Any] = {}


Past = PastText | PastCall | PastCalls | PastResponse


class HistoryFile(Lenient):
    messages: list[Past]


class Server(Lenient):
    type: Literal["mcp-process", "mcp-remote"] = "mcp-process"
    command: list[str] = []
    env: dict[str, str] = {}
    cwd: str | None = None


class Servers(Lenient):
    servers: dict[str, Server] = {}


def load_yaml(text: str, path: Path, first_line: int = 1) -> Any:
    """YAML 1.1 as the JSON data that a server would be sent."""
    try:
        return to_jsonable_python(yaml.load(text, yaml.CSafeLoader))
    except yaml.MarkedYAMLError as error:
        line = first_line + (error.problem_mark.line if error.problem_mark else 0)
        raise BadInput(f"{path}, line {line}: not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, PydanticSerializationError, ValueError, RecursionError) as error:
        raise BadInput(f"{path}, line {first_line}: not valid YAML: {error}") from None


def validate(model: type[Model], value: Any, place: object) -> Model:
    try:
        return model.model_validate({} if value is None else value)
    except ValidationError as error:
        raise BadInput(f"{place}: {explain(error)}") from None


def merge(base: Any, over: Any) -> Any:
    """A test's `init` on top of its scenario's state."""
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {key: merge(base.get(key), value) for key, value in over.items()}
    return base + over if isinstance(base, list) and isinstance(over, list) else over
