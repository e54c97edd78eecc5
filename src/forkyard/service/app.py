"""Putting the service together, and running it."""

import asyncio
import errno
import logging
import os
import signal
import socket
from collections.abc import Callable
from contextlib import AsyncExitStack

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from forkyard.core.errors import BadInput, ForkyardError
from forkyard.core.text import encodable, redact
from forkyard.core.version import __version__
from forkyard.layers.files import open_layers
from forkyard.models.registry import Models
from forkyard.rollout.layered import LayeredWorld
from forkyard.sandbox.runtimes import open_runtime
from forkyard.service import command_routes, openenv_routes, replicas, sandbox_routes, socket_routes, world_routes
from forkyard.service.auth import AuthMiddleware
from forkyard.service.episodes import Episodes
from forkyard.service.jobs import Jobs
from forkyard.service.manager import SandboxManager
from forkyard.service.openenv_sessions import OpenEnvSessions
from forkyard.service.settings import ServiceSettings
from forkyard.wire.mcp_server import serve_tools
from forkyard.wire.schemas import MAX_BODY, keys
from forkyard.worlds.registry import folders_of, open_world

log = logging.getLogger("forkyard")
_MODEL_RETRIES = 2
_FILE_STATUS = {errno.ENOENT: 404, errno.EFBIG: 413, errno.ENOSPC: 507}


async def serve(settings: ServiceSettings, listening: Callable[[str], None] = lambda address: None) -> None:
    """Until SIGINT or SIGTERM. Local sandboxes and all episodes end with it."""
    app = _build(settings)
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(_listen(settings))
        state = app.state
        try:
            state.manager = SandboxManager(await stack.enter_async_context(open_runtime(settings.runtime)), settings)
            state.jobs = Jobs(state.manager)
        except BadInput as error:
            if settings.runtime or not settings.worlds:
                raise
            log.warning("serving worlds only, as %s", error)
            state.manager = str(error)
        hidden = [folder for world in settings.worlds.values() for folder in folders_of(world)]
        layers, state.worlds = await stack.enter_async_context(open_layers(settings.layers, hidden)), {}
        models, state.trainer_worlds = await stack.enter_async_context(Models(_MODEL_RETRIES)), {}
        user, judge = (models.open(one) if one else None for one in (settings.user_model, settings.judge_model))
        for name, place in settings.worlds.items():
            world = await stack.enter_async_context(open_world(place, settings.options.get(name)))
            state.worlds[name] = LayeredWorld(world, layers) if layers else world
            state.trainer_worlds[name] = LayeredWorld(world, layers, user, judge)
        state.episodes = Episodes(settings, replicas.suffix(settings.advertise, keys()))
        state.sessions = OpenEnvSessions(state.episodes)
        stack.push_async_callback(lambda: state.episodes.close(list(state.episodes.holders)))
        state.tools = serve_tools(lambda request: request.scope["episode"], MAX_BODY)
        await stack.enter_async_context(state.tools.run())
        stack.callback(asyncio.create_task(_reap(app)).cancel)
        # Nothing is logged for a request, since a WebSocket's key is in its address.
        quiet = {"log_level": "warning", "access_log": False, "lifespan": "off", "ws_per_message_deflate": False}
        limits = {"timeout_keep_alive": 120, "timeout_graceful_shutdown": 3, "ws_max_size": MAX_BODY, "backlog": 4096}
        server = uvicorn.Server(uvicorn.Config(app, **quiet, **limits, ws_ping_timeout=120))  # type: ignore[arg-type]
        for ending in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises the signal again, before we have cleaned up
            stack.callback(signal.signal, ending, signal.signal(ending, server.handle_exit))
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        listening(f"http://{host}:{listener.getsockname()[1]}")
        await server.serve([listener])


def _listen(settings: ServiceSettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=4096)
    except OSError as error:
        raise BadInput(f"cannot listen on {settings.host}:{settings.port}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


async def _reap(app: FastAPI) -> None:
    while True:
        await asyncio.sleep(2)
        try:
            await app.state.episodes.reap()
            await app.state.sessions.reap()
            if isinstance(app.state.manager, SandboxManager):
                await app.state.manager.runtime.reap()
        except Exception as error:
            log.warning("reaping failed, and will be tried again: %s", redact(repr(error), os.environ))


def _build(settings: ServiceSettings) -> FastAPI:
    app = FastAPI(title="Forkyard", version=__version__, docs_url=None, redoc_url=None)
    for module in (command_routes, sandbox_routes, socket_routes, world_routes, openenv_routes):
        app.include_router(module.router)
    app.add_route("/episodes/{id}/mcp", world_routes.Tools(), ["POST"])  # type: ignore[arg-type]
    for kind in (ForkyardError, OSError, RequestValidationError):
        app.add_exception_handler(kind, _explain)
    if settings.advertise:
        app.add_middleware(replicas.Forwarding, settings.advertise, keys())
    app.add_middleware(AuthMiddleware, keys())

    @app.get("/")
    async def about() -> dict[str, str]:
        """Gives the `service`, its `version` and its `status`. It needs no key."""
        return {"service": "forkyard", "version": __version__, "status": "running"}

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Gives a `status`. It needs no key."""
        return {"status": "healthy"}

    return app


async def _explain(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, RequestValidationError):  # without the values, which may be secret or huge
        causes = [f"{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors()[:5]]
        return JSONResponse({"detail": encodable("; ".join(causes))}, 422)
    if isinstance(error, ForkyardError):
        fields = {"detail": redact(str(error), os.environ), "error_kind": type(error).__name__}
        return JSONResponse(fields, 400 if isinstance(error, BadInput) else 500)
    assert isinstance(error, OSError)
    status = _FILE_STATUS.get(error.errno or 0, 400) if "/files" in request.scope["path"] else 500
    return JSONResponse({"detail": encodable(f"{error.filename}: {error.strerror}")}, status)
