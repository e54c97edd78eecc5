"""Worlds and their episodes."""

import hmac
import json
from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from pydantic import BaseModel
from starlette.types import Receive, Scope, Send

from forkyard.core.protocols import World
from forkyard.core.tasks import Problem, Task
from forkyard.service.episodes import ServedEpisode
from forkyard.service.manager import Owner
from forkyard.wire import schemas
from forkyard.worlds.added import adopt

router = APIRouter(tags=["worlds"])


async def _world(request: Request, name: str) -> World:
    worlds = request.app.state.worlds
    if name not in worlds:
        raise HTTPException(404, f"there is no world {name}")
    world: World = worlds[name]
    return world


async def _episode(request: Request, id: str, owner: Owner) -> ServedEpisode:
    episode: ServedEpisode = request.app.state.episodes.find(id, owner)
    return episode


TheWorld = Annotated[World, Depends(_world)]
Episode = Annotated[ServedEpisode, Depends(_episode)]


@router.get("/worlds")
async def listing(request: Request) -> dict[str, list[str]]:
    return {"worlds": list(request.app.state.worlds)}


@router.get("/worlds/{name}", response_model=schemas.WorldRecord)
async def show(name: str, world: TheWorld) -> Response:
    return _described(name, world, world.tasks, world.problems)


@router.post("/worlds/{name}/tasks", response_model=schemas.WorldRecord)
async def examine(name: str, body: schemas.NewTasks, world: TheWorld) -> Response:
    return _described(name, world, *await adopt(world, body.tasks))


@router.get("/worlds/{name}/solution", response_model=schemas.Solution)
async def solve(task: str, world: TheWorld) -> Response:
    calls = await _task(world, task).reference()
    return _sent(schemas.Solution(calls=None if calls is None else list(calls)))


@router.post("/worlds/{name}/episodes", response_model=schemas.EpisodeRecord)
async def begin(request: Request, body: schemas.NewEpisode, world: TheWorld, owner: Owner) -> Response:
    task = (await adopt(world, [body.definition]))[0][0] if body.definition else _task(world, body.task)
    if body.digest not in (None, task.digest):
        raise HTTPException(409, f"task {task.id} has changed on the service")
    return _record(
        request, await request.app.state.episodes.add(world.open(task, body.seed), owner, body.lease_seconds)
    )


@router.get("/episodes/{id}", response_model=schemas.EpisodeRecord)
async def look(request: Request, episode: Episode) -> Response:
    return _record(request, episode)


@router.post("/episodes/{id}/step", response_model=schemas.Stepped)
async def step(body: schemas.NewStep, episode: Episode) -> Response:
    return _sent(await episode.take(body.action, body.position))


@router.post("/episodes/{id}/fork", response_model=schemas.EpisodeRecord)
async def fork(request: Request, episode: Episode, body: schemas.NewFork | None = None) -> Response:
    async with episode.turn():
        lease = body.lease_seconds if body else None
        return _record(
            request, await request.app.state.episodes.add(episode.instance.fork(), episode.owner, lease, episode.steps)
        )


@router.post("/episodes/{id}/grade", response_model=schemas.Graded)
async def grade(episode: Episode, body: schemas.Grading | None = None) -> Response:
    return _sent(await episode.grade(body.steps if body else None, bool(body and body.judge)))


@router.post("/episodes/{id}/answer", response_model=schemas.Graded)
async def answer(body: schemas.JudgeAnswer, episode: Episode) -> Response:
    return _sent(await episode.answer(body.answer))


@router.post("/episodes/{id}/heartbeat")
async def heartbeat(episode: Episode) -> dict[str, str]:
    return {"status": "ok", "episode_id": episode.id}


@router.delete("/episodes/{id}")
async def close(request: Request, id: str, owner: Owner) -> dict[str, str]:
    episodes = request.app.state.episodes
    episode = episodes.open.get(id)
    if episode and episode.owner == owner:
        await episodes.close([episode])
    return {"status": "deleted", "episode_id": id}


class Tools:
    """An episode's MCP endpoint. Its token opens nothing else."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        episode = request.app.state.episodes.open.get(request.path_params["id"])
        given = request.headers.get("authorization", "").partition(" ")[2].encode()
        if episode is None or not hmac.compare_digest(given, episode.token.encode()):
            raise HTTPException(401, "give this episode's mcp_token as a bearer token")
        scope["episode"] = request.app.state.episodes.find(episode.id, episode.owner)
        await request.app.state.tools.handle_request(scope, receive, send)


def _task(world: World, id: str) -> Task:
    task = next((task for task in world.tasks if task.id == id), None)
    if task is None:
        raise HTTPException(404, f"there is no task {id}")
    return task


def _described(name: str, world: World, tasks: Sequence[Task], problems: Sequence[Problem]) -> Response:
    served = list(map(schemas.ServedTask.of, tasks))
    hashes = dict(world.hashes)
    return _sent(
        schemas.WorldRecord(name=name, tasks=served, hashes=hashes, problems=list(problems), traits=world.traits)
    )


def _record(request: Request, episode: ServedEpisode) -> Response:
    access: dict[str, Any] = {"mcp_url": f"{request.base_url}episodes/{episode.id}/mcp", "mcp_token": episode.token}
    history = list(episode.instance.history)
    return _sent(schemas.EpisodeRecord(episode_id=episode.id, briefing=episode.briefing, history=history, **access))


def _sent(record: BaseModel) -> Response:
    """Pydantic's own JSON would refuse a lone surrogate, which a model can write."""
    return Response(json.dumps(record.model_dump(), default=str), media_type="application/json")
