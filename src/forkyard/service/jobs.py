"""Commands that a caller may come back to. A job lives in its sandbox, so any replica can answer for it."""

import asyncio
import time
import uuid
from typing import Literal

from fastapi import HTTPException
from pydantic import BaseModel

from forkyard.core.errors import ConnectionLost, ForkyardError
from forkyard.core.records import digest
from forkyard.sandbox import running
from forkyard.sandbox.channel import SandboxChannel
from forkyard.sandbox.inside.frames import Message
from forkyard.sandbox.machine import Machine
from forkyard.service.manager import SandboxManager

_KEPT_SECONDS, _KEPT_BYTES = 3600, 256 << 20


class CommandJob(BaseModel):
    job_id: str
    sandbox_id: str
    command: str
    status: Literal["queued", "running", "succeeded", "failed"]
    created_at: float
    started_at: float | None = None
    completed_at: float | None = None
    exit_code: int | None = None
    stdout: str = ""
    stderr: str = ""
    error: str | None = None
    dropped_bytes: int = 0


class Jobs:
    """It also remembers those that it saw end, which can then be read after their sandbox is gone."""

    def __init__(self, manager: SandboxManager) -> None:
        self.manager, self.size = manager, 0
        self.following: dict[tuple[str, str], asyncio.Task[CommandJob]] = {}
        self.ended: dict[tuple[str, str], CommandJob] = {}

    async def submit(self, machine: Machine, command: running.CommandSpec, stdin: bytes = b"") -> CommandJob:
        id = str(uuid.UUID(_id_prefix(machine) + uuid.uuid4().hex[12:]))
        record = {"job_id": id, "sandbox_id": machine.info.id, "command": command.command}
        channel = await machine.connect()
        try:
            await channel.tell(do="run_job", job=id, record=record, **command.request(machine.info.spec, stdin=stdin))
            record = (await channel.hear())["job"]
        except BaseException:
            await channel.close()
            raise
        self.following[machine.info.owner, id] = asyncio.create_task(self._follow(machine, channel, record))
        return _job(record)

    async def look(self, owner: str, id: str, cancel: bool = False) -> CommandJob:
        job = self.ended.get((owner, id))
        if job:
            return job
        for machine in await self.manager.runtime.machines(owner):
            if id.replace("-", "").startswith(_id_prefix(machine)):
                await self.manager.renew(machine)
                async with await machine.connect() as channel:
                    await channel.tell(do="find_job", job=id, cancel=cancel)
                    record = (await channel.hear())["job"]
                if record and not (record.get("lost") and (owner, id) in self.following):
                    return self.ended.get((owner, id)) or _job(record)
        following = self.following.get((owner, id))
        if following:  # it is just ending, or its record was removed
            await asyncio.wait([following], timeout=5)
        job = self.ended.get((owner, id))
        if job:
            return job
        raise HTTPException(404, f"there is no job {id}")

    async def wait(self, owner: str, id: str, seconds: float) -> CommandJob:
        """The job as it is when it ends, or when the time is up."""
        deadline = time.monotonic() + seconds
        following = self.following.get((owner, id))
        if following:
            await asyncio.wait([following], timeout=seconds)
        while (job := await self.look(owner, id)).completed_at is None and time.monotonic() < deadline:
            await asyncio.sleep(0.1)
        return job

    async def _follow(self, machine: Machine, channel: SandboxChannel, record: Message) -> CommandJob:
        try:
            async with channel, self.manager.holding(machine), running.within_disk(machine) as overflow:
                try:
                    job = _job((await channel.hear())["job"])
                except ConnectionLost:
                    await running.kill_all(machine)
                    job = _job(record | {"lost": overflow[0] if overflow else True})
        except (ForkyardError, OSError) as error:
            job = _job(record | {"lost": str(error)})
        key = (machine.info.owner, job.job_id)
        del self.following[key]
        self.ended[key] = job
        self.size += _size(job)
        self._forget_old()
        return job

    def _forget_old(self) -> None:
        while self.ended:
            key, oldest = next(iter(self.ended.items()))
            if self.size <= _KEPT_BYTES and (oldest.completed_at or 0) >= time.time() - _KEPT_SECONDS:
                return
            self.size -= _size(self.ended.pop(key))


def _id_prefix(machine: Machine) -> str:
    """A job's id starts with this, which leads any replica to its sandbox."""
    return digest(machine.info.id)[:12]


def _size(job: CommandJob) -> int:
    return len(job.stdout) + len(job.stderr) + len(job.command) + 1000


def _job(record: Message) -> CommandJob:
    job = CommandJob.model_validate(record | {"status": "running" if "started_at" in record else "queued"})
    lost = record.get("lost")
    if lost:
        cause = "the command was killed, with everything else in the sandbox" if lost is True else lost
        return job.model_copy(update={"status": "failed", "error": cause, "completed_at": time.time()})
    if "result" not in record:
        return job
    result = running.to_result(record["result"])
    error = "the command timed out" if result.timed_out else "the job was cancelled" if result.cancelled else None
    outcome = {"status": "failed" if result.exit_code else "succeeded", "exit_code": result.exit_code, "error": error}
    stderr = result.stderr + (f"\n[{error}]" if error else "")
    ended = {"stdout": result.stdout, "stderr": stderr, "dropped_bytes": result.dropped}
    return job.model_copy(update=outcome | ended)
