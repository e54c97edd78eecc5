"""Commands, patches and files."""

import base64
import binascii
from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Query, Request
from pydantic import BaseModel, Field

from forkyard.sandbox.running import MAX_OUTPUT, CommandSpec
from forkyard.sandbox.sandbox import APPLY_PATCH, Sandbox
from forkyard.sandbox.spec import Text, Variables
from forkyard.service.jobs import CommandJob, Jobs
from forkyard.service.manager import Manager, Owner, Ready
from forkyard.wire.schemas import MAX_BODY

router = APIRouter(tags=["commands and files"])
Seconds = Annotated[float | None, Field(ge=0, le=7 * 86_400)]


async def _jobs(request: Request, _: Manager) -> Jobs:
    jobs: Jobs = request.app.state.jobs
    return jobs


TheJobs = Annotated[Jobs, Depends(_jobs)]


class CommandRequest(BaseModel):
    command: str | list[str]
    timeout_seconds: Seconds = None
    cwd: Text | None = None
    env: Variables | None = None
    login_shell: bool | None = None
    wait: bool | None = None
    max_output: int = Field(default=MAX_OUTPUT, ge=0, le=8 << 20)


class Patch(BaseModel):
    patch: str
    timeout_seconds: Seconds = None


class Upload(BaseModel):
    path: str
    content: str
    mode: int | None = Field(default=None, ge=0, le=0o777)


@router.post("/sandboxes/{id}/exec")
async def execute(body: CommandRequest, machine: Ready, jobs: TheJobs) -> CommandJob:
    """Runs a shell line, and gives its job at once or, with `wait`, when it ends.

    A list is joined with spaces and not quoted, as Orchard's callers expect. `timeout_seconds` is 300 by default. A
    sandbox's jobs run in turn. `max_output` and `dropped_bytes` are additions to Orchard Env's route.
    """
    line = body.command if isinstance(body.command, str) else " ".join(body.command)
    timeout = body.timeout_seconds or 300
    settings = {"cwd": body.cwd, "env": body.env or {}, "login": bool(body.login_shell), "max_output": body.max_output}
    command = line.encode(errors="replace").decode() or ":"
    job = await jobs.submit(machine, CommandSpec.model_validate({"command": command, "timeout": timeout, **settings}))
    return await jobs.wait(machine.info.owner, job.job_id, timeout + 30) if body.wait else job


@router.get("/jobs/{id}")
async def show(id: str, jobs: TheJobs, owner: Owner) -> CommandJob:
    """Gives the job. A finished one is kept for about an hour, or less if its output is large."""
    return await jobs.look(owner, id)


@router.get("/jobs/{id}/wait")
async def wait(
    id: str, jobs: TheJobs, owner: Owner, timeout: Annotated[float, Query(ge=0, le=1e6)] = 300
) -> CommandJob:
    """Gives the job when it ends, or after `timeout` seconds."""
    return await jobs.wait(owner, id, timeout)


@router.post("/jobs/{id}/cancel")
async def cancel(id: str, jobs: TheJobs, owner: Owner) -> CommandJob:
    """Cancels the job, and gives it when it has ended or after 10 s. It is an addition to Orchard Env's routes."""
    await jobs.look(owner, id, cancel=True)
    return await jobs.wait(owner, id, 10)


@router.post("/sandboxes/{id}/apply_patch")
async def apply_patch(body: Patch, machine: Ready, jobs: TheJobs) -> dict[str, Any]:
    """Applies a patch, and gives `success`, `exit_code`, `stdout`, `stderr` and `error`.

    `timeout_seconds` is 30 by default.
    """
    patch = body.patch.removesuffix("\n").encode(errors="replace") + b"\n"
    job = await jobs.submit(machine, CommandSpec(command=APPLY_PATCH, timeout=body.timeout_seconds or 30), patch)
    job = await jobs.wait(machine.info.owner, job.job_id, 86_400)
    return {"success": job.exit_code == 0, **job.model_dump(include={"stdout", "stderr", "exit_code", "error"})}


@router.post("/sandboxes/{id}/files")
async def upload(body: Upload, machine: Ready) -> dict[str, Any]:
    """Writes a file from `content` in base64, and gives `success`, `path` and `size`.

    The base64 counts towards the body's limit, which leaves 48 MiB for the file. The file routes give 404 for a
    missing path, 507 for a full disk, and 400 for any other fault, a sandbox that failed to start included.
    """
    try:
        content = base64.b64decode("".join(body.content.split()), validate=True)
    except (binascii.Error, ValueError):
        raise HTTPException(422, "content is not base64") from None
    await Sandbox(machine).write(body.path, content, body.mode)
    return {"success": True, "path": body.path, "size": len(content)}


@router.get("/sandboxes/{id}/files")
async def download(path: str, machine: Ready) -> dict[str, Any]:
    """Gives a file's `path`, its `content` in base64 and its `size`, or 413 if it is over 64 MiB."""
    content = await Sandbox(machine).read(path, MAX_BODY)
    return {"path": path, "content": base64.b64encode(content).decode(), "size": len(content)}


@router.get("/sandboxes/{id}/files/list")
async def listing(machine: Ready, path: str = "/workspace") -> dict[str, Any]:
    """Gives a folder's `path` and its `files`, each with `name`, `type`, `size` and `modified`."""
    entries = await Sandbox(machine).list(path)
    return {"path": path, "files": [entry.model_dump() | {"modified": _moment(entry.modified)} for entry in entries]}


def _moment(seconds: float) -> str | None:
    try:
        return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}"
    except (OverflowError, ValueError, OSError):
        return None
