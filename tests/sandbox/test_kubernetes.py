"""What needs no cluster: the objects, the reading of a pod's state, and the settings. The rest is in tests/cluster."""

import json
import re
import socket
import time
from datetime import UTC, datetime

import pytest

from forkyard import BadInput, Limits, open_sandboxes
from forkyard.sandbox.kubernetes import objects
from forkyard.sandbox.kubernetes.keys import Keys
from forkyard.sandbox.kubernetes.pod import read_pod
from forkyard.sandbox.kubernetes.settings import KubernetesSettings, read_settings
from forkyard.sandbox.spec import SandboxInfo, Spec

KEYS = Keys(b"seed")


def pod_for(info, **settings):
    metadata = objects.claim("pod", info, 60, False, KEYS)
    return objects.pod(
        "pod", info.spec, metadata, 60, KubernetesSettings(kit_image="kit", namespace="n", **settings), KEYS
    )


def test_a_pod_has_no_rights_no_probe_and_only_ceilings():
    spec = pod_for(SandboxInfo(spec=Spec(image="debian", limits=Limits(cpus=0.5, memory_mb=1000, disk_mb=2000))))[
        "spec"
    ]
    assert (spec["automountServiceAccountToken"], spec["enableServiceLinks"]) == (False, False)
    assert "runtimeClassName" not in spec and "Probe" not in json.dumps(spec)
    for container in (*spec["initContainers"], sandbox := spec["containers"][0]):
        rights = container["securityContext"]
        assert (rights["allowPrivilegeEscalation"], rights["capabilities"]["drop"]) == (False, ["ALL"])
    assert not {"SYS_ADMIN", "SYS_PTRACE", "NET_RAW", "MKNOD"} & {*sandbox["securityContext"]["capabilities"]["add"]}
    assert sandbox["resources"]["limits"] == {"cpu": "500m", "memory": "1024Mi", "ephemeral-storage": "2064Mi"}
    assert sandbox["resources"]["requests"]["memory"] == "32Mi" and sandbox["volumeMounts"][0]["readOnly"]
    assert pod_for(SandboxInfo(), runtime_class="gvisor")["spec"]["runtimeClassName"] == "gvisor"


def test_a_pod_holds_its_card_but_no_secret():
    info = SandboxInfo(
        id="Ünï/" * 40, owner="a b", spec=Spec(image="debian", env={"KEY": "hunter22"}), notes={"a": "b"}
    )
    metadata = (pod := pod_for(info))["metadata"]
    assert objects.read_info("pod", metadata["annotations"], KEYS) == info
    assert all(re.fullmatch(r"[a-z0-9]{1,63}", value) for value in metadata["labels"].values())
    assert "hunter22" not in json.dumps(pod) and KEYS.token("pod") not in json.dumps(pod)
    with pytest.raises(ValueError):
        objects.read_info("pod", metadata["annotations"], Keys(b"another"))
    assert len({KEYS.token("pod"), KEYS.token("other"), Keys(b"another").token("pod")}) == 3


@pytest.mark.parametrize("network", [False, True])
def test_the_policies_deny_all_but_clients_and_what_was_asked_for(network):
    labels = pod_for(SandboxInfo(spec=Spec(network=network)))["metadata"]["labels"]
    specs = [policy["spec"] for policy in objects.policies()]
    applied = [spec for spec in specs if spec["podSelector"]["matchLabels"].items() <= labels.items()]
    assert {kind for spec in applied for kind in spec["policyTypes"]} == {"Ingress", "Egress"}
    (ingress,) = [rule for spec in applied for rule in spec.get("ingress", ())]
    assert ingress["from"] == [{"podSelector": {"matchLabels": {objects.CLIENT: "true"}}}]
    assert [port["port"] for port in ingress["ports"]] == [objects.PORT] and objects.CLIENT not in labels
    assert any(spec.get("egress") for spec in applied) == network


def aged(status, age, annotations):
    created = datetime.fromtimestamp(time.time() - age, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    metadata = {"name": "p", "resourceVersion": "1", "creationTimestamp": created, "annotations": annotations}
    return read_pod({"metadata": metadata, "status": status})


def waiting(reason, message="", kind="containerStatuses"):
    return {"phase": "Pending", kind: [{"image": "i", "state": {"waiting": {"reason": reason, "message": message}}}]}


@pytest.mark.parametrize(
    ("status", "age", "lease", "expected"),
    [
        ({"phase": "Running"}, 9000, 60, ("ready", False)),
        ({"phase": "Running"}, 9, -1, ("ready", True)),
        ({"phase": "Succeeded"}, 9, 60, ("failed", True)),
        ({"phase": "Failed", "message": "evicted"}, 9, 60, ("failed", True)),
        ({"phase": "Pending", "conditions": [{"reason": "Unschedulable"}]}, 600, 60, ("unschedulable", False)),
        (waiting("PodInitializing"), 9000, 60, ("pending", True)),
        (waiting("ErrImagePull", "not found"), 9, 60, ("failed", False)),
        (waiting("ImagePullBackOff", kind="initContainerStatuses"), 600, 60, ("failed", True)),
        (waiting("ErrImagePull", "pull QPS exceeded"), 600, 60, ("pending", False)),
    ],
)
def test_a_pods_state_and_whether_it_is_reaped(status, age, lease, expected):
    pod = aged(status, age, objects.expiry(lease))
    assert (pod.status[0], pod.dead) == expected


def test_a_fork_into_an_old_pod_of_the_pool_is_reaped_only_once_it_is_abandoned():
    annotations = objects.claim("p", SandboxInfo(), 3600, True, KEYS)["annotations"]
    assert not aged({"phase": "Running"}, 9000, annotations).dead
    assert aged({"phase": "Running"}, 9, annotations | objects.expiry(-1, objects.FILLING)).dead


@pytest.fixture
def configured(monkeypatch, tmp_path):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    monkeypatch.setenv("FORKYARD_KIT_IMAGE", "kit")
    monkeypatch.setenv("FORKYARD_KUBERNETES_NAMESPACE", "n")


def test_the_pool_is_read(configured, monkeypatch):
    monkeypatch.setenv("FORKYARD_KUBERNETES_POOL", "debian:12=3, localhost:5000/a=0")
    assert read_settings().pool == {"debian:12": 3, "localhost:5000/a": 0}


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("FORKYARD_KIT_IMAGE", "", "set FORKYARD_KIT_IMAGE"),
        ("FORKYARD_KUBERNETES_POOL", "debian", "not IMAGE=NUMBER"),
        ("FORKYARD_KUBERNETES_POOL", "host=1", "an OCI reference"),
        ("FORKYARD_KUBERNETES_POOL", "", "set KUBECONFIG"),
    ],
)
async def test_bad_settings_are_named(configured, monkeypatch, variable, value, cause):
    monkeypatch.setenv(variable, value)
    with pytest.raises(BadInput, match=cause):
        async with open_sandboxes("kubernetes"):
            pass


async def test_a_cluster_that_does_not_answer_is_named(configured, monkeypatch, tmp_path):
    monkeypatch.setattr("forkyard.sandbox.kubernetes.api._PAUSES", (0,))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        clusters = [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{closed.getsockname()[1]}"}}]
        config = {"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c"}}], "users": []}
        (tmp_path / "config").write_text(json.dumps(config | {"clusters": clusters}))
        with pytest.raises(BadInput, match="cannot be reached"):
            async with open_sandboxes("kubernetes"):
                pass
