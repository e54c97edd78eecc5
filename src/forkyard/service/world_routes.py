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
    """Gives the worlds' names, under `worlds`."""
    return {"worlds": list(request.app.state.worlds)}


@router.get("/worlds/{name}", response_model=schemas.WorldRecord)
async def show(name: str, world: TheWorld) -> Response:
    """Describes a world and its tasks."""
    return _described(name, world, world.tasks, world.problems)


@router.post("/worlds/{name}/tasks", response_model=schemas.WorldRecord)
async def examine(name: str, body: schemas.NewTasks, world: TheWorld) -> Response:
    """Checks new tasks without playing them, and describes the world with these tasks. It keeps none of them.

    A world that takes no new tasks gives 400.
    """
    return _described(name, world, *await adopt(world, body.tasks))


@router.get("/worlds/{name}/solution", response_model=schemas.Solution)
async def solve(task: str, world: TheWorld) -> Response:
    """Gives the `calls` of a task's solution, which are null if it has none."""
    calls = await _task(world, task).reference()
    return _sent(schemas.Solution(calls=None if calls is None else list(calls)))


@router.post("/worlds/{name}/episodes", response_model=schemas.EpisodeRecord)
async def begin(request: Request, body: schemas.NewEpisode, world: TheWorld, owner: Owner) -> Response:
    """Opens an episode of the task whose id is `task`, or of the new task in `definition`.

    It gives 409 if `digest` is given and is not the task's `content`.
    """
    task = (await adopt(world, [body.definition]))[0][0] if body.definition else _task(world, body.task)
    if body.digest not in (None, task.digest):
        raise HTTPException(409, f"task {task.id} has changed on the service")
    return _record(
        request, await request.app.state.episodes.add(world.open(task, body.seed), owner, body.lease_seconds)
    )


@router.get("/episodes/{id}", response_model=schemas.EpisodeRecord)
async def look(request: Request, episode: Episode) -> Response:
    """Gives the episode, with its history so far."""
    return _record(request, episode)


@router.post("/episodes/{id}/step", response_model=schemas.Stepped)
async def step(body: schemas.NewStep, episode: Episode) -> Response:
    """Takes one step. `action` is `{"kind": "call", "name": ..., "arguments": ...}` or `{"kind": "reply", "text":
    ...}`.

    `position` is the number of earlier steps. With it, a step that is sent twice is taken once, and any other
    mismatch gets 409. After a step has failed with 500, the episode gives that error again.
    """
    return _sent(await episode.take(body.action, body.position))


@router.post("/episodes/{id}/fork", response_model=schemas.EpisodeRecord)
async def fork(request: Request, episode: Episode, body: schemas.NewFork | None = None) -> Response:
    """Copies the episode as it stands, and gives the new one."""
    async with episode.turn():
        lease = body.lease_seconds if body else None
        return _record(
            request, await request.app.state.episodes.add(episode.instance.fork(), episode.owner, lease, episode.steps)
        )


@router.post("/episodes/{id}/grade", response_model=schemas.Graded)
async def grade(episode: Episode, body: schemas.Grading | None = None) -> Response:
    """Grades the episode, on the steps that the service saw unless `steps` is given.

    `passed` is false while a rubric is unjudged. With `"judge": true`, it may give a `question` for the caller's
    judge in place of the `verdict`.
    """
    return _sent(await episode.grade(body.steps if body else None, bool(body and body.judge)))


@router.post("/episodes/{id}/answer", response_model=schemas.Graded)
async def answer(body: schemas.JudgeAnswer, episode: Episode) -> Response:
    """Answers the waiting question, and gives the next one or the verdict. It gives 409 if none is waiting.

    A question whose `kind` is `ask` takes a check, with `kind`, `subject` and `passed`. One whose `kind` is
    `complete` takes text.
    """
    return _sent(await episode.answer(body.answer))


@router.post("/episodes/{id}/heartbeat")
async def heartbeat(episode: Episode) -> dict[str, str]:
    """Renews the lease, as any request about the episode does, and gives `status` and `episode_id`."""
    return {"status": "ok", "episode_id": episode.id}


@router.delete("/episodes/{id}")
async def close(request: Request, id: str, owner: Owner) -> dict[str, str]:
    """Ends the episode, and gives `status` and `episode_id`. The answer is 200 even if it was not there."""
    episodes = request.app.state.episodes
    episode = episodes.open.get(id)
    if episode and episode.owner == owner:
        await episodes.close([episode])
    return {"status": "deleted", "episode_id": id}


class Tools:
    """Offers an episode's tools over MCP's streamable HTTP. This is its `mcp_url`.

    It takes `Authorization: Bearer MCP_TOKEN` and no key, and that token opens nothing else. A wrong token, or an
    episode that is gone, gets 401.
    """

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
