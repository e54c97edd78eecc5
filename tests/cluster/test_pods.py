"""The Kubernetes runtime, beyond the conformance suite. Two open runtimes stand for two replicas."""

import asyncio
import json

import pytest
from cluster.testbed import IMAGE, PYTHON_IMAGE, doomed_client, get, kubectl, pods, until

from forkyard import BadInput, Limits, SandboxError
from forkyard.core.errors import ConnectionLost
from forkyard.sandbox import transfer
from forkyard.sandbox.kubernetes import objects
from forkyard.sandbox.kubernetes.dialing import dial
from forkyard.sandbox.kubernetes.keys import SECRET
from forkyard.sandbox.runtimes import open_runtime
from forkyard.sandbox.sandbox import Sandbox, Sandboxes
from forkyard.sandbox.spec import SandboxInfo, Spec

RUNTIME = "forkyard.sandbox.kubernetes.runtime"


@pytest.fixture(autouse=True)
def empty(namespace):
    yield
    kubectl("delete", "pods", "--all", "--force", "--grace-period=0")


@pytest.fixture
async def runtime():
    async with open_runtime("kubernetes") as opened:
        yield opened


async def started(runtime, lease=600, **spec):
    await (
        machine := await runtime.create(SandboxInfo(spec=Spec(image=IMAGE, **spec), lease=lease, owner="ann"))
    ).ready()
    return machine


async def test_opening_puts_the_policies_in_place(runtime):
    there = {name: policy["spec"] for name, policy in get("networkpolicies").items()}
    assert there == {policy["metadata"]["name"]: policy["spec"] for policy in objects.policies()}


async def test_a_sandbox_has_a_token_of_its_own_and_none_for_the_cluster(runtime):
    one, other = await asyncio.gather(started(runtime, env={"KEY": "hunter22"}), started(runtime))
    with pytest.raises(ConnectionLost):
        await dial(runtime.pods.known[one.name]._replace(name=other.name), runtime.keys)
    inside = (await Sandbox(one).exec("env; cat /proc/mounts /proc/*/cmdline /proc/*/environ")).stdout
    assert "hunter22" in inside and "hunter22" not in json.dumps(pods())
    assert runtime.keys.token(one.name) not in inside + json.dumps(pods())
    assert "serviceaccount" not in inside and "KUBERNETES" not in inside


async def test_a_command_makes_no_call_to_the_cluster(runtime, monkeypatch):
    info = (await started(runtime)).info
    monkeypatch.setattr(runtime.pods.api, "call", None)
    assert (await Sandbox(await runtime.find("ann", info.id)).exec("true")).exit_code == 0


async def test_leased_ones_survive_a_close_and_are_their_owners_alone(runtime):
    async with open_runtime("kubernetes") as first:
        leased, _ = await asyncio.gather(started(first, env={"A": "1"}), started(first, lease=None))
        await Sandbox(leased).write("f", "kept")
    assert list(pods()) == [leased.name]
    async with open_runtime("kubernetes") as later:
        assert [machine.info for machine in await later.machines("ann")] == [leased.info]
        assert not await later.machines("bob") and not await later.find("bob", leased.info.id)
        found = await runtime.find("ann", leased.info.id)
        assert (await Sandbox(found).exec("cat f")).stdout == "kept"
        await (await later.find("ann", leased.info.id)).destroy()
    await until(lambda: not runtime.pods.known)
    assert not await runtime.find("ann", leased.info.id)
    with pytest.raises(SandboxError, match="closed"):
        await found.connect()


async def test_a_new_secret_shuts_out_the_old_pods_and_no_others(runtime):
    old = await started(runtime)
    kubectl("delete", "secret", SECRET)
    async with open_runtime("kubernetes") as later:
        new = await started(later)
        assert await later.machines("ann") == [new] and not await later.find("ann", old.info.id)


async def test_a_lease_ends_a_pod_unless_it_is_renewed(monkeypatch):
    monkeypatch.setattr(f"{RUNTIME}.OWN_LEASE", 8)
    async with open_runtime("kubernetes") as runtime:
        own = await started(runtime, lease=None)
        lapsing = await started(runtime, lease=12)
        await until(lambda: lapsing.name not in pods())
        assert (await Sandbox(own).exec("true")).exit_code == 0


async def test_a_killed_clients_pods_end_by_themselves_and_are_then_reaped():
    with doomed_client("kubernetes", setup=f"import {RUNTIME} as r; r.OWN_LEASE = 10"):
        assert len(pods()) >= 3
    await until(lambda: pods().keys() == pods(phase="Succeeded").keys())
    async with open_runtime("kubernetes"):
        assert not pods()


async def test_sandboxes_work_on_while_the_clusters_api_hangs(monkeypatch):
    monkeypatch.setattr(f"{RUNTIME}.OWN_LEASE", 6)
    async with open_runtime("kubernetes") as runtime:
        box = Sandbox(await started(runtime, lease=None))
        with monkeypatch.context() as outage:
            outage.setattr(runtime.pods.api, "call", lambda *_, **__: asyncio.Event().wait())
            assert (await box.exec("sleep 10")).exit_code == 0
        await until(lambda: runtime.pods.known[box.machine.name].lease_left > 0)
        assert (await box.exec("true")).exit_code == 0


async def test_a_slow_fork_is_kept_and_one_whose_replica_died_is_not(runtime, monkeypatch):
    monkeypatch.setattr(objects, "FILLING_LEASE", 5)
    parent, push, reaped = await started(runtime), transfer.push, asyncio.Event()

    async def push_late(*arguments, **request):
        await until(reaped.is_set, reaping=runtime)
        await push(*arguments, **request)

    monkeypatch.setattr(transfer, "push", push_late)
    forking = asyncio.create_task(parent.fork(SandboxInfo(spec=parent.info.spec, lease=600)))
    await asyncio.sleep(1)
    orphan = await runtime.obtain(SandboxInfo(spec=parent.info.spec, lease=600), filling=True)
    with pytest.raises(SandboxError, match="closed"):
        await asyncio.wait_for(orphan.ready(), 60)
    reaped.set()
    assert (await Sandbox(await forking).exec("true")).exit_code == 0


async def test_the_pool_gives_each_pod_once_and_is_refilled(monkeypatch):
    monkeypatch.setenv("FORKYARD_KUBERNETES_POOL", f"{IMAGE}=3")
    async with open_runtime("kubernetes") as one, open_runtime("kubernetes") as other:
        await asyncio.gather(one.reap(), other.reap())
        await until(lambda: len(pods()) == len(pods(phase="Running")) == 3, reaping=one)
        warm = pods().keys()
        unlike = await asyncio.gather(started(one, network=True), started(one, limits=Limits(memory_mb=64)))
        assert not warm & {machine.name for machine in unlike}
        made = await asyncio.gather(*(started(runtime) for runtime in (one, other) * 3))
        assert len(names := {machine.name for machine in made}) == 6 and warm <= names
        assert len(pods(objects.OWNER)) == 8
        await until(lambda: len(pods(objects.POOL, "Running")) == 3, reaping=other)
        await Sandbox(made[0]).write("f", "forked")
        warm, child = pods(objects.POOL), await Sandbox(made[0]).fork()
        assert child.machine.name in warm and await child.read("f") == b"forked"


async def test_the_pool_lasts_while_it_is_tended_and_no_longer(monkeypatch):
    monkeypatch.setenv("FORKYARD_KUBERNETES_POOL", f"{IMAGE}=2")
    monkeypatch.setattr("forkyard.sandbox.kubernetes.pool.LEASE", 8)
    async with open_runtime("kubernetes") as runtime:
        await until(lambda: len(pods(phase="Running")) == 2, reaping=runtime)
        claimed = await started(runtime)
        await until(lambda: len(pods(objects.POOL, "Running")) == 2, reaping=runtime)
        warm, clock = pods(objects.POOL).keys(), await started(runtime, lease=12, network=True)
        await until(lambda: clock.name not in pods(), reaping=runtime)
        assert pods(objects.POOL, "Running").keys() == warm
    await until(lambda: pods(phase="Succeeded").keys() == warm)
    assert list(pods(phase="Running")) == [claimed.name]


async def test_bad_images_are_named_and_leave_no_pod(runtime):
    for image, cause in (("localhost:1/missing:1", "missing"), ("host", "OCI"), ("/", "OCI"), ("A b", "not an image")):
        with pytest.raises(BadInput, match=cause):
            await Sandboxes(runtime).create(image)
    assert not pods()


async def test_an_image_that_is_no_kit_is_named(monkeypatch):
    monkeypatch.setenv("FORKYARD_KIT_IMAGE", IMAGE)
    async with open_runtime("kubernetes") as runtime:
        with pytest.raises(SandboxError, match=r"/\.forkyard"):
            await started(runtime)


async def test_the_runtime_class_reaches_the_cluster(monkeypatch):
    monkeypatch.setenv("FORKYARD_KUBERNETES_RUNTIME_CLASS", "plain")
    async with open_runtime("kubernetes") as runtime:
        with pytest.raises(SandboxError, match='RuntimeClass "plain" not found'):
            await started(runtime)
        named = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "plain"}}
        kubectl("create", "-f-", stdin=json.dumps(named | {"handler": "runc"}))
        try:
            name = (await started(runtime)).name
            assert pods()[name]["spec"]["runtimeClassName"] == "plain"
        finally:
            kubectl("delete", "runtimeclass", "plain")


async def test_a_fork_carries_owners_and_renamed_folders(runtime):
    box = await Sandboxes(runtime).create(PYTHON_IMAGE)
    change = "useradd -m p && mv /usr/share/perl5 /moved && install -o p -m 4750 /bin/true /owned && ln /owned /twin"
    assert (await box.exec(change)).exit_code == 0
    listing = "find /moved /home /owned /twin /usr/share -printf '%p %y %m %u %l\\n' | sort | md5sum; id p"
    assert (await (await box.fork()).exec(listing)).stdout == (await box.exec(listing)).stdout


async def test_a_pod_past_its_disk_limit_is_evicted(runtime):
    box = await Sandboxes(runtime).create(IMAGE, limits=Limits(disk_mb=8))
    await box.exec("for n in $(seq 12); do head -c 8000000 /dev/zero >$n; done")
    await until(lambda: not pods(phase="Pending") and not pods(phase="Running"))  # it answers while still pending
    with pytest.raises(SandboxError, match=r"ephemeral|closed"):
        await box.exec("true")
