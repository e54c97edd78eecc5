"""One sandbox's pod."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Protocol

from forkyard.core.errors import BadInput, ConnectionLost, ForkyardError, SandboxError
from forkyard.sandbox import transfer
from forkyard.sandbox.channel import SandboxChannel
from forkyard.sandbox.kubernetes import objects
from forkyard.sandbox.kubernetes.dialing import dial, extend_lease
from forkyard.sandbox.kubernetes.keys import Keys
from forkyard.sandbox.kubernetes.pod import Pod
from forkyard.sandbox.kubernetes.pods import Pods
from forkyard.sandbox.kubernetes.spares import BorrowedChannel, Spares
from forkyard.sandbox.machine import Status
from forkyard.sandbox.spec import SandboxInfo

_PATIENCE = 30  # seconds for which a pod that is said to run may fail to answer
_PAUSE = 0.02


class PodRuntime(Protocol):
    """What a pod's machine needs of the runtime that made it."""

    pods: Pods
    keys: Keys
    spares: Spares

    def lease_of(self, info: SandboxInfo) -> float: ...

    async def obtain(self, info: SandboxInfo, filling: bool) -> "PodMachine": ...

    async def delete(self, machine: "PodMachine") -> None: ...


class PodMachine:
    def __init__(self, runtime: PodRuntime, name: str, info: SandboxInfo, answered: bool = False) -> None:
        self.runtime, self.name, self.info = runtime, name, info
        self.pods = runtime.pods
        self.answered = answered  # which it does a second before the cluster says that it runs
        self.making = False  # this process is filling it

    async def ready(self) -> None:
        if self._pod().filling or not self.answered:
            async with self._renewing():
                await (await self.connect()).close()

    async def status(self) -> Status:
        pod = self.pods.known.get(self.name)
        if not pod:
            return "failed", "closed"
        if pod.status[0] == "failed":
            return pod.status
        if pod.status[0] == "pending" and pod.address and not self.answered:  # another replica may have said "ready"
            with suppress(ConnectionLost):
                await (await self._dial(pod)).close()
        if pod.status[0] == "ready" or self.answered:
            return "pending" if pod.filling else "ready", ""
        return pod.status

    async def connect(self) -> SandboxChannel:
        deadline = time.monotonic() + _PATIENCE
        pause = _PAUSE
        while True:
            pod = self._pod()
            if pod.filling and not self.making:
                deadline = time.monotonic() + _PATIENCE
            else:
                try:
                    return await self._dial(pod)
                except ConnectionLost as error:
                    if pod.status[0] != "ready":
                        deadline = time.monotonic() + _PATIENCE
                    elif time.monotonic() > deadline:
                        raise SandboxError(f"the sandbox {self.info.id} does not answer: {error}") from None
            pause = min(pause * 1.02, 0.5)
            await asyncio.sleep(pause)

    async def fork(self, info: SandboxInfo) -> "PodMachine":
        """It returns once the files have arrived, since this one may change or end at any time after."""
        await self.ready()
        child = await self.runtime.obtain(info, filling=True)
        try:
            child.making = True
            await child.ready()
            async with child._renewing(), aclosing(transfer.pull(self, do="send_changes")) as changes:
                await transfer.push(child, changes, do="take_tree", path="/")
            await self.pods.patch(child._pod(), {"annotations": {objects.FILLING: None}})
        except BaseException:
            await child.destroy()
            raise
        return child

    async def renew(self) -> None:
        """The annotation is for `reap`. The daemon keeps its own time, for when nobody is left to reap."""
        lease = self.runtime.lease_of(self.info)
        pod = self.pods.known.get(self.name)
        if pod and not pod.ended and lease - pod.lease_left > min(1, lease / 100):
            try:
                with suppress(ConnectionLost):  # one that has yet to start counts from its start
                    await extend_lease(pod, self.runtime.keys, lease)
            finally:
                await self.pods.patch(pod, {"annotations": objects.expiry(lease)})

    async def disk_used(self) -> None:
        return None

    async def destroy(self) -> None:
        await self.runtime.delete(self)

    @asynccontextmanager
    async def _renewing(self) -> AsyncIterator[None]:
        """Renew meanwhile, and soon: the kubelet reports a failed pull late, unless the pod changes."""

        async def keep() -> None:
            pause = 1.5
            longest = min(self.runtime.lease_of(self.info), objects.FILLING_LEASE) / 4
            while True:
                pause = min(pause * 2, longest)
                await asyncio.sleep(pause)
                with suppress(ForkyardError):
                    await self.renew()
                    pod = self._pod()
                    if self.making and pod.filling:  # conditional, lest it land after the last patch
                        later = objects.expiry(objects.FILLING_LEASE, objects.FILLING)
                        await self.pods.patch(pod, {"annotations": later}, if_unchanged=True)

        keeping = asyncio.create_task(keep())
        try:
            yield
        finally:
            keeping.cancel()

    async def _dial(self, pod: Pod) -> SandboxChannel:
        channel = await self.runtime.spares.take(pod.name) or await dial(pod, self.runtime.keys)
        self.answered = True
        return BorrowedChannel(self.runtime.spares, pod.name, channel)

    def _pod(self) -> Pod:
        pod = self.pods.known.get(self.name)
        if not pod:
            raise SandboxError(f"the sandbox {self.info.id} is closed")
        state, remark = pod.status
        if state == "failed":
            raise BadInput(remark) if pod.bad_image else SandboxError(f"the sandbox {self.info.id} failed: {remark}")
        return pod
