"""Pods that are started ahead of need. Replicas share them; a write that names the version it saw decides a race."""

import asyncio
import random
from collections.abc import Callable
from contextlib import suppress

from forkyard.core.errors import ConnectionLost
from forkyard.sandbox.kubernetes import objects
from forkyard.sandbox.kubernetes.api import Json
from forkyard.sandbox.kubernetes.dialing import extend_lease
from forkyard.sandbox.kubernetes.keys import Keys
from forkyard.sandbox.kubernetes.objects import POOL
from forkyard.sandbox.kubernetes.pod import Pod
from forkyard.sandbox.kubernetes.pods import Pods, new_name
from forkyard.sandbox.kubernetes.settings import KubernetesSettings
from forkyard.sandbox.spec import Spec

LEASE = 90.0  # how long they outlive the last service


class PodPool:
    def __init__(self, pods: Pods, settings: KubernetesSettings, keys: Keys) -> None:
        self.pods, self.settings, self.keys = pods, settings, keys
        self._claiming: set[str] = set()
        self._refilling = asyncio.Lock()

    async def claim(self, spec: Spec, lease: float, metadata_for: Callable[[str], Json]) -> Pod | None:
        tried: set[str] = set()
        while free := [
            pod
            for pod in self._waiting(spec)
            if pod.status[0] == "ready" and pod.name not in tried and pod.name not in self._claiming
        ]:
            pod = random.choice(free)
            tried.add(pod.name)
            self._claiming.add(pod.name)
            try:
                metadata = metadata_for(pod.name)
                metadata["labels"][POOL] = None
                claimed = await self.pods.patch(pod, metadata, if_unchanged=True)
                if claimed:
                    await extend_lease(claimed, self.keys, lease)
                    return claimed
            except ConnectionLost:
                await self.pods.delete(pod)
            finally:
                self._claiming.remove(pod.name)
        return None

    async def refill(self) -> None:
        """Replicas that refill at the same moment overshoot, and then agree on which pods are too many."""
        async with self._refilling:
            for image, size in self.settings.pool.items():
                spec = Spec(image=image)
                waiting = sorted(self._waiting(spec), key=lambda pod: (pod.status[0] != "ready", pod.created, pod.name))
                await asyncio.gather(
                    *(self._renew(pod) for pod in waiting[:size] if pod.lease_left < LEASE * 2 / 3),
                    *(self.pods.delete(pod, if_unchanged=True) for pod in waiting[size:]),
                    *(self._add(spec) for _ in range(size - len(waiting))),
                )

    def _shape(self, spec: Spec) -> str:
        """All that is fixed once a pod has started."""
        limits = spec.limits
        ceilings = (float(limits.cpus), limits.memory_mb, limits.disk_mb)
        return objects.hashed(spec.image, spec.network, ceilings, self.settings.kit_image, self.settings.runtime_class)

    def _waiting(self, spec: Spec) -> list[Pod]:
        shape = self._shape(spec)
        return [pod for pod in self.pods.known.values() if pod.labels.get(POOL) == shape and not pod.dead]

    async def _add(self, spec: Spec) -> None:
        metadata = {"labels": {POOL: self._shape(spec)}, "annotations": objects.expiry(LEASE)}
        await self.pods.create(objects.pod(new_name(), spec, metadata, LEASE, self.settings, self.keys))

    async def _renew(self, pod: Pod) -> None:
        if await self.pods.patch(pod, {"annotations": objects.expiry(LEASE)}, if_unchanged=True):
            with suppress(ConnectionLost):
                await extend_lease(pod, self.keys, LEASE)
