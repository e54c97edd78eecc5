"""The runtime's settings, from the environment."""

import os
from pathlib import Path

from forkyard.core.errors import BadInput
from forkyard.core.records import Record
from forkyard.sandbox import kit
from forkyard.sandbox.bubblewrap.registry import parse
from forkyard.sandbox.spec import HOST, is_folder

_PREFIX = "FORKYARD_KUBERNETES_"
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class KubernetesSettings(Record):
    kit_image: str
    namespace: str
    runtime_class: str | None = None
    pool: dict[str, int] = {}  # how many pods of each image are kept ready


def read_settings() -> KubernetesSettings:
    kit_image = os.environ.get(kit.VARIABLE)
    if not kit_image:
        raise BadInput(f"set {kit.VARIABLE} to an image that was built from Forkyard's Dockerfile")
    namespace = os.environ.get(f"{_PREFIX}NAMESPACE") or (_OWN_NAMESPACE.exists() and _OWN_NAMESPACE.read_text())
    if not namespace:
        raise BadInput(f"set {_PREFIX}NAMESPACE to the namespace for sandboxes")
    pool = {}
    for entry in filter(None, os.environ.get(f"{_PREFIX}POOL", "").replace(" ", "").split(",")):
        image, _, size = entry.rpartition("=")
        if not (image and size.isdecimal()):
            raise BadInput(f"{_PREFIX}POOL: {entry!r} is not IMAGE=NUMBER")
        check_image(image)
        pool[image] = int(size)
    runtime_class = os.environ.get(f"{_PREFIX}RUNTIME_CLASS") or None
    return KubernetesSettings(kit_image=kit_image, namespace=namespace.strip(), runtime_class=runtime_class, pool=pool)


def check_image(image: str) -> None:
    if image == HOST or is_folder(image):
        raise BadInput(f"{image}: on Kubernetes, an image is an OCI reference that the nodes can pull")
    parse(image)
