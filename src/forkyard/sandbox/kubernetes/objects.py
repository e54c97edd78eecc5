"""The objects that the runtime gives the cluster, and what it writes on them."""

import base64
import hashlib
import json
import time

from forkyard.sandbox import kit
from forkyard.sandbox.kubernetes.api import Json
from forkyard.sandbox.kubernetes.keys import Keys
from forkyard.sandbox.kubernetes.settings import KubernetesSettings
from forkyard.sandbox.spec import SandboxInfo, Spec

PORT = 29_613  # one that a task's own servers are unlikely to want
# Labels. A client is a pod that may connect to sandboxes.
SANDBOX, CLIENT, NETWORK = "forkyard/sandbox", "forkyard/client", "forkyard/network"
OWNER, ID, POOL = "forkyard/owner", "forkyard/id", "forkyard/pool"
# Annotations. A pod is filling until a fork's files have arrived; the value is a deadline that their sender puts off.
INFO, ENV, EXPIRES, FILLING = "forkyard/card", "forkyard/env", "forkyard/expires", "forkyard/filling"
FILLING_LEASE = 60.0
_KIT_MB = 64
_METADATA_SERVICES = {  # link-local, and then Azure's, Alibaba's, Amazon's and Google's
    "0.0.0.0/0": ["169.254.0.0/16", "168.63.129.16/32", "100.100.100.200/32"],
    "::/0": ["fe80::/10", "fd00:ec2::/32", "fd20:ce::254/128"],
}


def hashed(*values: object) -> str:
    """Fit for a label, whatever the values are."""
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:32]


def expiry(lease: float, annotation: str = EXPIRES) -> dict[str, str]:
    return {annotation: f"{time.time() + lease:.3f}"}


def claim(name: str, info: SandboxInfo, lease: float, filling: bool, keys: Keys) -> Json:
    """The metadata that give a pod to this sandbox. Variables may hold secrets, so they are masked."""
    env = base64.b64encode(keys.mask(name, json.dumps(info.spec.env).encode())).decode()
    annotations = {INFO: info.model_dump_json(exclude={"spec": {"env"}}), ENV: env, **expiry(lease)}
    labels = {OWNER: hashed(info.owner), ID: hashed(info.id)}
    return {"labels": labels, "annotations": annotations | (expiry(FILLING_LEASE, FILLING) if filling else {})}


def read_info(name: str, annotations: dict[str, str], keys: Keys) -> SandboxInfo:
    fields = json.loads(annotations[INFO])
    fields["spec"]["env"] = json.loads(keys.mask(name, base64.b64decode(annotations[ENV])))
    return SandboxInfo.model_validate(fields)


def pod(name: str, spec: Spec, metadata: Json, lease: float, settings: KubernetesSettings, keys: Keys) -> Json:
    """There is no probe: a client knows that the daemon is up when it answers."""
    limits = spec.limits
    ceilings = {"cpu": f"{round(limits.cpus * 1000)}m", "memory": f"{limits.memory_mb + kit.MEMORY_MB}Mi"}
    ceilings |= {"ephemeral-storage": f"{limits.disk_mb + _KIT_MB}Mi"}
    requests = {"cpu": "10m", "memory": "32Mi", "ephemeral-storage": f"{_KIT_MB}Mi"}
    common = {"imagePullPolicy": "IfNotPresent", "terminationMessagePolicy": "FallbackToLogsOnError"}
    copier = {
        "name": "kit",
        "image": settings.kit_image,
        "command": kit.copy_command("/kit"),
        "volumeMounts": [{"name": "kit", "mountPath": "/kit"}],
        "resources": {"requests": requests, "limits": ceilings | {"cpu": "1", "memory": "128Mi"}},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    daemon = {"host": "$(FORKYARD_POD_IP)", "port": PORT, "token_hash": keys.token_hash(name), "lease": lease}
    capabilities = {"drop": ["ALL"], "add": list(kit.CAPABILITIES)}
    sandbox = {
        "name": "sandbox",
        "image": spec.image,
        "command": kit.daemon_command("listen", kit.MOUNT, file_size=limits.disk_mb << 20, **daemon),
        "env": [{"name": "FORKYARD_POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}],
        "volumeMounts": [{"name": "kit", "mountPath": kit.MOUNT, "readOnly": True}],
        "resources": {"requests": requests, "limits": ceilings},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": capabilities},
    }
    labels = {SANDBOX: "true", NETWORK: str(spec.network).lower(), **metadata["labels"]}
    return {
        "metadata": metadata | {"name": name, "labels": labels},
        "spec": {
            "initContainers": [copier | common],
            "containers": [sandbox | common],
            "volumes": [{"name": "kit", "emptyDir": {}}],
            "hostname": "sandbox",
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "securityContext": {"runAsUser": 0, "runAsGroup": 0, "seccompProfile": {"type": "RuntimeDefault"}},
            **({"runtimeClassName": settings.runtime_class} if settings.runtime_class else {}),
        },
    }


def policies() -> list[Json]:
    """The chart has the same two."""
    from_clients = {"from": [_pods(CLIENT)], "ports": [{"protocol": "TCP", "port": PORT}]}
    closed = _pods(SANDBOX) | {"policyTypes": ["Ingress", "Egress"], "ingress": [from_clients]}
    outside = {"to": [{"ipBlock": {"cidr": block, "except": but}} for block, but in _METADATA_SERVICES.items()]}
    names = {"ports": [{"protocol": protocol, "port": 53} for protocol in ("UDP", "TCP")]}
    opened = _pods(SANDBOX, NETWORK) | {"policyTypes": ["Egress"], "egress": [outside, names]}
    return [
        {"metadata": {"name": "forkyard-sandboxes"}, "spec": closed},
        {"metadata": {"name": "forkyard-sandboxes-with-network"}, "spec": opened},
    ]


def _pods(*labels: str) -> Json:
    return {"podSelector": {"matchLabels": dict.fromkeys(labels, "true")}}
