"""Opening the Kubernetes runtime: making pods, finding them again, and clearing them away."""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from forkyard.core.errors import BadInput, ForkyardError, SandboxError
from forkyard.sandbox.kubernetes import objects
from forkyard.sandbox.kubernetes.api import open_api
from forkyard.sandbox.kubernetes.keys import Keys, load_keys
from forkyard.sandbox.kubernetes.machine import PodMachine
from forkyard.sandbox.kubernetes.pod import Pod
from forkyard.sandbox.kubernetes.pods import Pods, new_name
from forkyard.sandbox.kubernetes.pool import PodPool
from forkyard.sandbox.kubernetes.settings import KubernetesSettings, check_image, read_settings
from forkyard.sandbox.kubernetes.spares import Spares
from forkyard.sandbox.machine import Machine
from forkyard.sandbox.spec import SandboxInfo

OWN_LEASE = 60.0  # for a sandbox without one: how long its pod outlives this process, if that is killed
T = TypeVar("T")


@asynccontextmanager
async def open_kubernetes() -> AsyncIterator["Kubernetes"]:
    settings = read_settings()
    async with open_api(settings.namespace) as api:
        try:
            for policy in objects.policies():
                await api.ensure("networkpolicies", policy)
            runtime = Kubernetes(Pods(api), settings, await load_keys(api))
            version = await runtime.pods.load()
        except SandboxError as error:
            raise BadInput(f"namespace {settings.namespace}: {error}") from None
        await runtime.tend()
        chores = [asyncio.create_task(chore) for chore in (runtime.pods.follow(version), runtime.keep())]
        try:
            yield runtime
        finally:
            for chore in chores:
                chore.cancel()
            await asyncio.gather(*chores, *runtime.writes, runtime.spares.close(), return_exceptions=True)
            await asyncio.gather(*(machine.destroy() for machine in list(runtime.own)), return_exceptions=True)


class Kubernetes:
    name = "kubernetes"

    def __init__(self, pods: Pods, settings: KubernetesSettings, keys: Keys) -> None:
        self.pods, self.settings, self.keys = pods, settings, keys
        self.pool = PodPool(pods, settings, keys)
        self.own: set[PodMachine] = set()  # those that end with this process
        self.spares = Spares()
        self.writes: set[asyncio.Task[Any]] = set()
        self._cached: dict[tuple[str | None, str | None], PodMachine] = {}

    async def create(self, info: SandboxInfo) -> Machine:
        return await self.obtain(info, filling=False)

    async def find(self, owner: str, id: str) -> Machine | None:
        key = objects.hashed(owner), objects.hashed(id)
        machine = self._cached.get(key)
        if machine and machine.name in self.pods.known:
            return machine
        found = await self.pods.look_up(*key)
        return self._machine(min(found, key=lambda pod: (pod.created, pod.name))) if found else None

    async def machines(self, owner: str) -> Sequence[Machine]:
        label = objects.hashed(owner)
        found = dict.fromkeys(self._machine(pod) for pod in self.pods.known.values() if pod.key[0] == label)
        return [machine for machine in found if machine]

    async def reap(self) -> None:
        dead = [pod for pod in self.pods.known.values() if pod.dead]
        await asyncio.gather(*(self.pods.delete(pod, if_unchanged=True) for pod in dead))
        self._cached = {key: machine for key, machine in self._cached.items() if machine.name in self.pods.known}
        self.own = {machine for machine in self.own if machine.name in self.pods.known}
        await self.pool.refill()

    async def keep(self) -> None:
        """No round waits for the last, so the daemons' leases are extended even while the cluster's API hangs."""
        async with asyncio.TaskGroup() as rounds:
            while True:
                await asyncio.sleep(OWN_LEASE / 4)
                rounds.create_task(self.tend())

    async def tend(self) -> None:
        """There may be no service to reap. After a failed renewal, one of our own could look expired."""
        if not any(await asyncio.gather(*(machine.renew() for machine in self.own), return_exceptions=True)):
            with suppress(ForkyardError):
                await self.reap()

    async def obtain(self, info: SandboxInfo, filling: bool) -> PodMachine:
        check_image(info.spec.image)
        obtaining = self.spawn(self._obtain(info, filling))
        try:
            return await asyncio.shield(obtaining)
        except asyncio.CancelledError:  # the cluster would go on without us
            with suppress(ForkyardError):
                await (await asyncio.shield(obtaining)).destroy()
            raise

    async def delete(self, machine: PodMachine) -> None:
        self.own.discard(machine)
        pod = self.pods.known.get(machine.name)
        if pod:
            await asyncio.shield(self.spawn(self.pods.delete(pod)))

    def spawn(self, write: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Closing waits for it."""
        task = asyncio.create_task(write)
        self.writes.add(task)
        task.add_done_callback(self.writes.discard)
        return task

    def lease_of(self, info: SandboxInfo) -> float:
        return OWN_LEASE if info.lease is None else info.lease

    async def _obtain(self, info: SandboxInfo, filling: bool) -> PodMachine:
        lease = self.lease_of(info)
        name = new_name()
        metadata_for = partial(objects.claim, info=info, lease=lease, filling=filling, keys=self.keys)
        warm = await self.pool.claim(info.spec, lease, metadata_for)
        pod = warm or await self.pods.create(
            objects.pod(name, info.spec, metadata_for(name), lease, self.settings, self.keys)
        )
        machine = self._cached[pod.key] = PodMachine(self, pod.name, info, answered=bool(warm))
        if info.lease is None:
            self.own.add(machine)
        return machine

    def _machine(self, pod: Pod) -> PodMachine | None:
        machine = self._cached.get(pod.key)
        if not machine or machine.name not in self.pods.known:
            try:
                info = objects.read_info(pod.name, pod.annotations, self.keys)
            except ValueError:  # it was made with another Secret, so nothing can reach it before its lease ends
                return None
            machine = self._cached[pod.key] = PodMachine(self, pod.name, info)
        return machine
