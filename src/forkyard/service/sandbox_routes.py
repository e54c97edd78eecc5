"""Creating, forking, listing and deleting sandboxes and snapshots."""

import asyncio
import os
from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Query, Request
from pydantic import ValidationError

from forkyard.core.errors import BadInput, ForkyardError
from forkyard.core.records import explain
from forkyard.sandbox.machine import Machine, Status
from forkyard.sandbox.spec import SandboxInfo
from forkyard.service.manager import Found, Manager, Owner, Ready, SandboxManager, kind_of
from forkyard.wire.schemas import NewCopy, NewSandbox, SandboxRecord

router = APIRouter(tags=["sandboxes"])


@router.post("/sandboxes")
async def create(body: NewSandbox, manager: Manager, owner: Owner) -> SandboxRecord:
    """Starts a sandbox, and gives its record while it starts.

    The network is blocked unless `block_network` is false. `cpu` and `memory` are quantities such as `2`, `500m` or
    `8Gi`, and `timeout` is only echoed. An id that exists gives that sandbox, or 409 if its image or network
    differs. An image that names a folder gets 422. `limits`, `workdir`, `env`, `hidden`, `users` and `lease_seconds`
    are additions to Orchard Env's route.
    """
    try:
        spec = body.spec(manager.image(body.image))
    except ValueError as error:
        raise HTTPException(422, explain(error) if isinstance(error, ValidationError) else str(error)) from None
    given = body.model_dump(include={"image", "cpu", "memory", "timeout"})
    notes = {name: str(value) for name, value in given.items() if value}
    info = _info(body, owner=owner, spec=spec, notes=notes)
    return _record(manager, await manager.add(info, manager.runtime.create))


@router.post("/sandboxes/{id}/fork")
@router.post("/snapshots/{id}/fork")
async def fork(machine: Ready, manager: Manager, body: NewCopy | None = None) -> SandboxRecord:
    """Starts a copy, and gives its record. It is an addition to Orchard Env's routes.

    The copy has its source's network unless `block_network` is given. An id that belongs to something else gets 409.
    """
    return await _copy(manager, machine, body or NewCopy(), "sandbox")


@router.post("/sandboxes/{id}/snapshots")
async def snapshot(machine: Ready, manager: Manager, body: NewCopy | None = None) -> SandboxRecord:
    """Takes a snapshot, and gives its record with a `snapshot_id`. It is an addition to Orchard Env's routes.

    The body and the errors are those of a fork.
    """
    return await _copy(manager, machine, body or NewCopy(), "snapshot")


@router.get("/sandboxes")
@router.get("/snapshots")
async def listing(request: Request, manager: Manager, owner: Owner) -> dict[str, list[SandboxRecord]]:
    """Gives this key's records, under `sandboxes` or `snapshots`. It is an addition to Orchard Env's routes."""
    name = request.scope["path"].strip("/")
    kind = kind_of(request)
    machines = [machine for machine in await manager.runtime.machines(owner) if machine.info.kind == kind]
    return {name: [_record(manager, machine, await machine.status()) for machine in machines]}


@router.get("/sandboxes/{id}")
@router.get("/snapshots/{id}")
async def show(machine: Found, manager: Manager) -> SandboxRecord:
    """Gives the record, whose `status` is `pending`, `unschedulable`, `ready` or `failed`."""
    return _record(manager, machine, await machine.status())


@router.get("/sandboxes/{id}/wait")
@router.get("/snapshots/{id}/wait")
async def wait(
    machine: Found, manager: Manager, timeout: Annotated[float, Query(ge=0, le=1e6)] = 3600
) -> SandboxRecord:
    """Gives the record once it is ready or has failed, or 408 after `timeout` seconds."""
    try:
        async with manager.holding(machine), asyncio.timeout(timeout):
            await machine.ready()
    except TimeoutError:
        raise HTTPException(408, f"{machine.info.id} is not ready after {timeout:g} s") from None
    except ForkyardError as error:
        return _record(manager, machine, ("failed", str(error))).model_copy(update={"error_kind": type(error).__name__})
    return _record(manager, machine, ("ready", ""))


@router.post("/sandboxes/{id}/heartbeat")
@router.post("/snapshots/{id}/heartbeat")
async def heartbeat(machine: Found) -> dict[str, str]:
    """Renews the lease, as any request about it does, and gives `status` and `sandbox_id`."""
    return {"status": "ok", "sandbox_id": machine.info.id}


@router.delete("/sandboxes/{id}")
@router.delete("/snapshots/{id}")
async def delete(request: Request, id: str, manager: Manager, owner: Owner) -> dict[str, str]:
    """Removes it, and gives `status` and `sandbox_id`. The answer is 200 even if it was not there."""
    machine = await manager.runtime.find(owner, id)
    if machine and machine.info.kind == kind_of(request):
        await machine.destroy()
    return {"status": "deleted", "sandbox_id": id}


@router.get("/resources")
async def resources(manager: Manager, owner: Owner) -> dict[str, Any]:
    """Gives the `runtime`, the size of this replica's machine (not of a cluster), and the sum of this key's limits."""
    limits = [machine.info.spec.limits for machine in await manager.runtime.machines(owner)]
    size = {"cpu": os.cpu_count() or 1, "memory_bytes": os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")}
    asked = {"cpu": sum(one.cpus for one in limits), "memory_bytes": sum(one.memory_mb for one in limits) << 20}
    counts = {"nodes": 1, "sandbox_pods": len(limits), "max_sandboxes": manager.settings.max_sandboxes}
    totals = {"total_capacity": size, "total_allocatable": size, "total_requested": asked}
    available = {name: max(size[name] - asked[name], 0) for name in size}
    return {"status": "ok", "runtime": manager.runtime.name, **counts, **totals, "available": available}


async def _copy(
    manager: SandboxManager, source: Machine, body: NewCopy, kind: Literal["sandbox", "snapshot"]
) -> SandboxRecord:
    spec = source.info.spec
    known = {"owner": source.info.owner, "notes": source.info.notes | {"source": source.info.id}}
    if body.sandbox_id == source.info.id:
        raise BadInput("a copy needs an id of its own")
    spec = spec if body.block_network is None else spec.model_copy(update={"network": not body.block_network})
    return _record(manager, await manager.add(_info(body, spec=spec, kind=kind, **known), source.fork))


def _info(body: NewCopy, **fields: Any) -> SandboxInfo:
    if body.sandbox_id:
        fields["id"] = body.sandbox_id
    return SandboxInfo(lease=body.lease_seconds, **fields)


def _record(manager: SandboxManager, machine: Machine, status: Status = ("pending", "")) -> SandboxRecord:
    info, spec = machine.info, machine.info.spec
    timeout = float(info.notes.get("timeout", 3600))
    return SandboxRecord(
        sandbox_id=info.id,
        snapshot_id=info.id if info.kind == "snapshot" else None,
        namespace=manager.runtime.name,
        pod_name=f"sandbox-{info.id}",
        image=info.notes.get("image", spec.image),
        block_network=not spec.network,
        cpu=info.notes.get("cpu", f"{spec.limits.cpus:g}"),
        memory=info.notes.get(
            "memory",
            f"{spec.limits.memory_mb}Mi" if spec.limits.memory_mb % 1024 else f"{spec.limits.memory_mb // 1024}Gi",
        ),
        timeout=int(timeout) if timeout.is_integer() else timeout,
        created_at=info.created_at,
        ready=status[0] == "ready",
        status=status[0],
        status_message=status[1] or None,
        lease_seconds=info.lease,
        limits=spec.limits,
        workdir=spec.workdir,
    )
