"""OpenEnv's protocol, under each world's address."""

import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Request, Response, WebSocket, WebSocketDisconnect
from pydantic import ValidationError
from starlette.requests import HTTPConnection

from forkyard.core.errors import BadInput, ForkyardError
from forkyard.core.records import explain
from forkyard.experiment.trainer_attempts import offered
from forkyard.rollout.layered import LayeredWorld
from forkyard.service.openenv_messages import (
    STEPS,
    CallToolStep,
    ListToolsStep,
    OpenEnvObservation,
    OpenEnvReset,
    OpenEnvState,
    RpcRequest,
)
from forkyard.service.openenv_sessions import OpenEnvSession, OpenEnvSessions

router = APIRouter(prefix="/worlds/{name}", tags=["openenv"])
Json = dict[str, Any]
_REFUSALS = (ValidationError, ForkyardError, HTTPException)


async def _world(connection: HTTPConnection, name: str) -> LayeredWorld:
    world: LayeredWorld | None = connection.app.state.trainer_worlds.get(name)
    if world is None:
        raise HTTPException(404, f"there is no world {name}")
    return world


TheWorld = Annotated[LayeredWorld, Depends(_world)]


@router.get("/health")
async def world_health(world: TheWorld) -> dict[str, str]:
    """Gives a `status`."""
    return {"status": "healthy"}


@router.get("/schema")
async def schema(world: TheWorld) -> Json:
    """Gives the JSON Schemas of an `action`, an `observation` and the `state`."""
    observation, state = OpenEnvObservation.model_json_schema(), OpenEnvState.model_json_schema()
    return {"action": STEPS.json_schema(), "observation": observation, "state": state}


@router.get("/splits/{split}")
async def split_tasks(world: TheWorld, split: str) -> dict[str, list[str]]:
    """Gives a split's task ids, under `tasks`, or 400 if one needs a user or a judge that the service lacks."""
    return {"tasks": [task.id for task in offered(world, split)]}


@router.post("/mcp")
async def rpc(request: Request, world: TheWorld) -> Response:
    """Speaks OpenEnv's JSON-RPC.

    `openenv/session/create` gives a `session_id`, which `tools/list`, `tools/call` and `openenv/session/close` take.
    A key may have as many such sessions as episodes, under the same lease.
    """
    answer = await _rpc(request, world, None, _parsed(await request.body()))
    return Response(json.dumps(answer), media_type="application/json")


@router.websocket("/mcp")
async def rpc_socket(socket: WebSocket, name: str) -> None:
    """Speaks the same JSON-RPC methods, in the socket's own session."""
    await _converse(socket, name, lambda session, frame: _rpc(socket, session.world, session, frame))


@router.websocket("/ws")
async def play(socket: WebSocket, name: str) -> None:
    """Opens an OpenEnv session, which ends with the socket. With `?session_id=`, it joins one that was made over
    HTTP.

    A frame is `{"type": ..., "data": ...}`, and its type is one of these:

    - `reset` starts an episode, and gives the opening `messages` and the `chat_tools`, as in Chat Completions. It
      may have `task` (chosen by the seed), `split` (`train`), `seed` (random) and `episode_id`.
    - `step` with `{"type": "reply", "content": ..., "tool_calls": ...}` sends the model's message. It gives the
      `messages` that follow, and `chat_tools` if they changed.
    - `step` with `{"type": "call_tool", "tool_name": ..., "arguments": ...}` gives the same, with `tool_name`,
      `result` and `rejected`.
    - `step` with `{"type": "list_tools"}` gives `tools`. Before any `reset` it starts an episode with the defaults,
      as `tools/list` does.
    - `step` with `{"type": "stop"}` grades the episode as it stands, or gives its result again if it is over.
    - `state` gives `episode_id`, `step_count`, `task`, and `score` once the episode is over.
    - `mcp` carries a JSON-RPC request, and `close` ends the session.

    `reset` and `step` answer with `observation`, `reward`, `done` and `metadata`. The reward is null until `done`.
    `metadata` has the `task`, and at the end `passed`, `shaping`, `ended_by` and `unscored`, which says why the
    reward is still null, if it is.

    An `error` frame has a `message` and a `code`: `EXECUTION_ERROR` for an episode in error, `CAPACITY_REACHED`,
    `SESSION_ERROR` for what is not there, `VALIDATION_ERROR`, `UNKNOWN_TYPE` or `INVALID_JSON`.
    """
    await _converse(socket, name, lambda session, frame: _answer(socket, session, frame))


async def _converse(
    socket: WebSocket, name: str, answer: Callable[[OpenEnvSession, object], Awaitable[Json | None]]
) -> None:
    """A socket has a session of its own, which ends with it, unless it names one."""
    state, owner, named = socket.app.state, socket.scope["owner"], socket.query_params.get("session_id")
    await socket.accept()
    session: OpenEnvSession | None = None
    with suppress(WebSocketDisconnect):
        try:
            world = await _world(socket, name)
            session = (
                state.sessions.find(named, world, owner) if named else OpenEnvSession(world, state.episodes, owner)
            )
            while answered := await answer(session, await _receive(socket)):
                await socket.send_text(json.dumps(answered))
        except HTTPException as error:
            await socket.send_json(_error(*_refusal(error)))
        finally:
            if session and named not in state.sessions.open:
                await session.close()
        await socket.close()


async def _receive(socket: WebSocket) -> object:
    message = await socket.receive()
    if message["type"] == "websocket.disconnect":
        raise WebSocketDisconnect
    return _parsed(message.get("text") or message.get("bytes") or "")


async def _answer(socket: WebSocket, session: OpenEnvSession, frame: object) -> Json | None:
    if not isinstance(frame, dict):
        return _error("INVALID_JSON", "a frame is a JSON object")
    data = frame.get("data", {})
    try:
        match frame.get("type"):
            case "reset":
                return {"type": "observation", "data": await session.reset(OpenEnvReset.model_validate(data))}
            case "step":
                return {"type": "observation", "data": await session.step(STEPS.validate_python(data))}
            case "state":
                return {"type": "state", "data": session.state.model_dump()}
            case "mcp":
                return {"type": "mcp", "data": await _rpc(socket, session.world, session, data)}
            case "close":
                return None
    except _REFUSALS as error:
        return _error(*_refusal(error))
    return _error("UNKNOWN_TYPE", "a frame's type is reset, step, state, mcp or close")


async def _rpc(connection: HTTPConnection, world: LayeredWorld, own: OpenEnvSession | None, body: object) -> Json:
    """OpenEnv's JSON-RPC, which has MCP's two methods for tools and no handshake."""

    def refuse(id: object, code: int, message: str) -> Json:
        return {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}}

    try:
        request = RpcRequest.model_validate(body)
    except ValidationError as error:
        return refuse(None, -32700, "it is not JSON") if body is None else refuse(None, -32600, explain(error))
    sessions: OpenEnvSessions = connection.app.state.sessions
    owner, params, id = connection.scope["owner"], request.params, request.params.get("session_id")
    result: Json
    try:
        match request.method:
            case "openenv/session/create":
                result = {"session_id": sessions.add(world, owner)}
            case "openenv/session/close":
                sessions.find(id, world, owner)
                await sessions.close(str(id))
                result = {"session_id": id, "closed": True}
            case "tools/list":
                stepped = await (own or sessions.find(id, world, owner)).step(ListToolsStep(type="list_tools"))
                result = {"tools": stepped["observation"]["tools"]}
            case "tools/call":
                call = {"type": "call_tool", "tool_name": params.get("name"), "arguments": params.get("arguments", {})}
                stepped = await (own or sessions.find(id, world, owner)).step(CallToolStep.model_validate(call))
                text, rejected = stepped["observation"]["result"], stepped["observation"]["rejected"]
                result = {"content": [{"type": "text", "text": text}], "isError": rejected, "data": text}
            case _:
                return refuse(request.id, -32601, "there is no such method")
    except _REFUSALS as error:
        kind, message = _refusal(error)
        return refuse(request.id, -32602 if kind == "VALIDATION_ERROR" else -32000, message)
    return {"jsonrpc": "2.0", "id": request.id, "result": result}


def _parsed(text: str | bytes) -> object:
    """None for what is not JSON. It lets NaN and lone surrogates through, which are a model's mistakes to grade."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _refusal(error: Exception) -> tuple[str, str]:
    """OpenEnv's code for it, and its message."""
    if isinstance(error, HTTPException):
        return "CAPACITY_REACHED" if error.status_code == 429 else "SESSION_ERROR", error.detail
    if isinstance(error, ValidationError):
        return "VALIDATION_ERROR", explain(error)
    return "VALIDATION_ERROR" if isinstance(error, BadInput) else "EXECUTION_ERROR", str(error)


def _error(code: str, message: str) -> Json:
    return {"type": "error", "data": {"message": message, "code": code}}
