"""What the cluster says of one pod."""

import re
import time
from datetime import datetime
from typing import NamedTuple

from forkyard.sandbox.kubernetes.api import Json
from forkyard.sandbox.kubernetes.objects import EXPIRES, FILLING, ID, OWNER
from forkyard.sandbox.machine import Status

_NO_IMAGE = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
_NO_CONTAINER = ("CreateContainerConfigError", "RunContainerError")
_THROTTLED = re.compile(r"QPS exceeded|too ?many ?requests", re.I)
_FAILED_SECONDS, _STUCK_SECONDS = 120, 3600  # for how long one that has not started is kept


class Pod(NamedTuple):
    name: str
    version: int
    labels: dict[str, str]
    annotations: dict[str, str]
    created: float
    address: str | None
    status: Status
    ended: bool
    bad_image: bool

    @property
    def key(self) -> tuple[str | None, str | None]:
        return self.labels.get(OWNER), self.labels.get(ID)

    @property
    def filling(self) -> bool:
        return FILLING in self.annotations

    @property
    def lease_left(self) -> float:
        return float(self.annotations.get(EXPIRES, 0)) - time.time()

    @property
    def dead(self) -> bool:
        abandoned = self.filling and float(self.annotations[FILLING]) < time.time()
        patience = _FAILED_SECONDS if self.status[0] == "failed" else _STUCK_SECONDS
        stuck = self.status[0] != "ready" and time.time() > self.created + patience
        return self.ended or self.lease_left < 0 or abandoned or stuck


def read_pod(found: Json) -> Pod:
    metadata = found["metadata"]
    status = found.get("status", {})
    waiting = [each["state"].get("waiting", {}) for each in status.get("containerStatuses", ())]
    return Pod(
        name=metadata["name"],
        version=int(metadata["resourceVersion"]),
        labels=metadata.get("labels", {}),
        annotations=metadata.get("annotations", {}),
        created=datetime.fromisoformat(metadata["creationTimestamp"]).timestamp(),
        address=status.get("podIP"),
        status=_status(status),
        ended=status.get("phase") in ("Succeeded", "Failed"),
        bad_image=any(each.get("reason") in _NO_IMAGE for each in waiting),
    )


def _status(status: Json) -> Status:
    if status.get("phase") == "Succeeded":
        return "failed", "its lease ran out"
    if status.get("phase") == "Failed" and status.get("message"):
        return "failed", status["message"]
    for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        state = container["state"].get("waiting") or container["state"].get("terminated") or {}
        remark = f"{container['image']}: {state.get('message') or state.get('reason')}".strip()
        if state.get("exitCode") or state.get("reason") in (*_NO_IMAGE, *_NO_CONTAINER):
            return "pending" if _THROTTLED.search(remark) else "failed", remark
    if status.get("phase") in ("Running", "Failed"):
        return "ready" if status["phase"] == "Running" else "failed", ""
    for condition in status.get("conditions", ()):
        if condition.get("reason") == "Unschedulable":
            return "unschedulable", condition.get("message", "")
    return "pending", ""
