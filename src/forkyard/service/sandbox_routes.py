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
from forkyard.service.manager import Found, Owner, Ready, SandboxManager, TheFleet, kind_of
from forkyard.wire.schemas import NewCopy, NewSandbox, SandboxRecord

router = APIRouter(tags=["sandboxes"])


@router.post("/sandboxes")
async def create(body: NewSandbox, fleet: TheFleet, owner: Owner) -> SandboxRecord:
    try:
        spec = body.spec(fleet.image(body.image))
    except ValueError as error:
        raise HTTPException(422, explain(error) if isinstance(error, ValidationError) else str(error)) from None
    notes = {name: str(value) for name in ("image", "cpu", "memory", "timeout") if (value := getattr(body, name))}
    card = _card(body, owner=owner, spec=spec, notes=notes)
    return _record(fleet, await fleet.add(card, fleet.runtime.create))


@router.post("/sandboxes/{id}/fork")
@router.post("/snapshots/{id}/fork")
async def fork(machine: Ready, fleet: TheFleet, body: NewCopy | None = None) -> SandboxRecord:
    return await _copy(fleet, machine, body or NewCopy(), "sandbox")


@router.post("/sandboxes/{id}/snapshots")
async def snapshot(machine: Ready, fleet: TheFleet, body: NewCopy | None = None) -> SandboxRecord:
    return await _copy(fleet, machine, body or NewCopy(), "snapshot")


@router.get("/sandboxes")
@router.get("/snapshots")
async def listing(request: Request, fleet: TheFleet, owner: Owner) -> dict[str, list[SandboxRecord]]:
    name, kind = request.scope["path"].strip("/"), kind_of(request)
    machines = [machine for machine in await fleet.runtime.machines(owner) if machine.card.kind == kind]
    return {name: [_record(fleet, machine, await machine.status()) for machine in machines]}


@router.get("/sandboxes/{id}")
@router.get("/snapshots/{id}")
async def show(machine: Found, fleet: TheFleet) -> SandboxRecord:
    return _record(fleet, machine, await machine.status())


@router.get("/sandboxes/{id}/wait")
@router.get("/snapshots/{id}/wait")
async def wait(machine: Found, fleet: TheFleet, timeout: Annotated[float, Query(ge=0, le=1e6)] = 3600) -> SandboxRecord:
    try:
        async with fleet.holding(machine), asyncio.timeout(timeout):
            await machine.ready()
    except TimeoutError:
        raise HTTPException(408, f"{machine.card.id} is not ready after {timeout:g} s") from None
    except ForkyardError as error:
        return _record(fleet, machine, ("failed", str(error))).model_copy(update={"error_kind": type(error).__name__})
    return _record(fleet, machine, ("ready", ""))


@router.post("/sandboxes/{id}/heartbeat")
@router.post("/snapshots/{id}/heartbeat")
async def heartbeat(machine: Found) -> dict[str, str]:
    return {"status": "ok", "sandbox_id": machine.card.id}


@router.delete("/sandboxes/{id}")
@router.delete("/snapshots/{id}")
async def delete(request: Request, id: str, fleet: TheFleet, owner: Owner) -> dict[str, str]:
    machine = await fleet.runtime.find(owner, id)
    if machine and machine.card.kind == kind_of(request):
        await machine.destroy()
    return {"status": "deleted", "sandbox_id": id}


@router.get("/resources")
async def resources(fleet: TheFleet, owner: Owner) -> dict[str, Any]:
    """The size of this replica's machine, and the sum of this key's ceilings."""
    limits = [machine.card.spec.limits for machine in await fleet.runtime.machines(owner)]
    size = {"cpu": os.cpu_count() or 1, "memory_bytes": os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")}
    asked = {"cpu": sum(one.cpus for one in limits), "memory_bytes": sum(one.memory_mb for one in limits) << 20}
    counts = {"nodes": 1, "sandbox_pods": len(limits), "max_sandboxes": fleet.settings.max_sandboxes}
    totals = {"total_capacity": size, "total_allocatable": size, "total_requested": asked}
    available = {name: max(size[name] - asked[name], 0) for name in size}
    return {"status": "ok", "runtime": fleet.runtime.name, **counts, **totals, "available": available}


async def _copy(
    fleet: SandboxManager, source: Machine, body: NewCopy, kind: Literal["sandbox", "snapshot"]
) -> SandboxRecord:
    spec, known = (
        source.card.spec,
        {"owner": source.card.owner, "notes": source.card.notes | {"source": source.card.id}},
    )
    if body.sandbox_id == source.card.id:
        raise BadInput("a copy needs an id of its own")
    spec = spec if body.block_network is None else spec.model_copy(update={"network": not body.block_network})
    return _record(fleet, await fleet.add(_card(body, spec=spec, kind=kind, **known), source.fork))


def _card(body: NewCopy, **fields: Any) -> SandboxInfo:
    return SandboxInfo.model_validate(
        {"lease": body.lease_seconds, **fields} | ({"id": body.sandbox_id} if body.sandbox_id else {})
    )


def _record(fleet: SandboxManager, machine: Machine, status: Status = ("pending", "")) -> SandboxRecord:
    card, spec = machine.card, machine.card.spec
    timeout = float(card.notes.get("timeout", 3600))
    return SandboxRecord(
        sandbox_id=card.id,
        snapshot_id=card.id if card.kind == "snapshot" else None,
        namespace=fleet.runtime.name,
        pod_name=f"sandbox-{card.id}",
        image=card.notes.get("image", spec.image),
        block_network=not spec.network,
        cpu=card.notes.get("cpu", f"{spec.limits.cpus:g}"),
        memory=card.notes.get(
            "memory",
            f"{spec.limits.memory_mb}Mi" if spec.limits.memory_mb % 1024 else f"{spec.limits.memory_mb // 1024}Gi",
        ),
        timeout=int(timeout) if timeout.is_integer() else timeout,
        created_at=card.created_at,
        ready=status[0] == "ready",
        status=status[0],
        status_message=status[1] or None,
        lease_seconds=card.lease,
        limits=spec.limits,
        workdir=spec.workdir,
    )
