"""The Helm chart, installed with two replicas."""

import os
import secrets
import subprocess
import sys
import threading
from pathlib import Path

import httpx2
import pytest
from cluster.testbed import IMAGE, doomed_client, get, kubectl, pods, run, wait_for
from support import forkyard

from forkyard import report
from forkyard.rollout.store import read_run
from forkyard.sandbox.kubernetes import objects

ROOT = Path(__file__).parents[2]
KEY, OTHER_KEY = secrets.token_hex(), secrets.token_hex()


def install(namespace, *values):
    values = (f"image={os.environ['FORKYARD_KIT_IMAGE']}", "worlds.orders=orders", f"images.small={IMAGE}", *values)
    options = [f"--namespace={namespace}", "--wait", f'--set-json=pool={{"{IMAGE}": 2}}', f"--set={','.join(values)}"]
    run("helm", "upgrade", "--install", "forkyard", ROOT / "deploy/helm/forkyard", *options)


@pytest.fixture(scope="module")
def address(namespace):
    kubectl("create", "secret", "generic", "forkyard-keys", "--from-file=keys=/dev/stdin", stdin=f"{KEY},{OTHER_KEY}")
    install(namespace)
    return f"http://{get('services')['forkyard']['spec']['clusterIP']}:8000"


@pytest.fixture(autouse=True)
def settled(address, monkeypatch):
    monkeypatch.setenv("FORKYARD_API_KEY", KEY)
    wait_for(lambda: len(replicas()) == 2 and all(answers(place) for place in (address, *replicas())))


def replicas():
    """The ready ones, by address."""
    running = pods(objects.CLIENT, "Running").values()
    ready = [pod for pod in running if pod["status"]["containerStatuses"][0]["ready"]]
    return {f"http://{pod['status']['podIP']}:8000": pod for pod in ready if "deletionTimestamp" not in pod["metadata"]}


def answers(address):
    try:
        return httpx2.get(f"{address}/health", timeout=2).is_success
    except httpx2.TransportError:
        return False


def ask(method, url, status=200, key=KEY, **body):
    reply = httpx2.request(method, url, json=body or None, headers={"X-API-Key": key}, timeout=120)
    assert reply.status_code == status, reply.text
    return reply.json()


def kill(pod):
    container = pod["status"]["containerStatuses"][0]["containerID"].partition("://")[2]
    run("ctr", "--namespace=k8s.io", "tasks", "kill", "--signal=KILL", container)


def test_its_policies_are_the_runtimes_and_its_rights_are_few(namespace):
    there = {name: policy["spec"] for name, policy in get("networkpolicies").items()}
    assert there == {policy["metadata"]["name"]: policy["spec"] for policy in objects.policies()}
    command = ["kubectl", "auth", "can-i", f"--as=system:serviceaccount:{namespace}:forkyard", f"-n={namespace}"]
    assert run(*command, "create", "pods") == "yes"
    for deed in (
        "create pods -n=default",
        "create pods --subresource=exec",
        "list secrets",
        "get secret/forkyard-keys",
        "patch networkpolicy/forkyard-sandboxes",
        "create networkpolicies",
        "list nodes",
    ):
        assert subprocess.run([*command, *deed.split()], capture_output=True, text=True).stdout == "no\n", deed


def test_any_replica_answers_for_sandboxes_and_jobs():
    one, other = replicas()
    warm = wait_for(lambda: len(found := pods(objects.POOL, "Running")) == 2 and found)
    box = f"/sandboxes/{ask('POST', f'{one}/sandboxes', image='small')['sandbox_id']}"
    assert ask("GET", other + box)["ready"] and pods(objects.OWNER).keys() < warm.keys()
    ask("GET", other + box, 404, OTHER_KEY)
    job = ask("POST", f"{one}{box}/exec", command="until test -e go; do sleep .1; done; echo went")["job_id"]
    assert ask("GET", f"{other}/jobs/{job}")["status"] in ("queued", "running")
    ask("GET", f"{other}/jobs/{job}", 404, OTHER_KEY)
    ask("POST", f"{other}{box}/files", path="go", content="")
    assert ask("GET", f"{other}/jobs/{job}/wait")["stdout"] == "went\n"
    fork = f"/sandboxes/{ask('POST', f'{other}{box}/fork')['sandbox_id']}"
    assert ask("POST", f"{one}{fork}/exec", command="ls", wait=True)["stdout"] == "go\n"
    ask("DELETE", other + box)
    ask("DELETE", one + fork)
    assert not pods(objects.OWNER)
    wait_for(lambda: not any(ask("GET", f"{replica}/sandboxes")["sandboxes"] for replica in (one, other)))


@pytest.mark.parametrize("how", ["kill", "upgrade"])
def test_a_restart_of_every_replica_loses_nothing(address, namespace, how):
    box = f"{address}/sandboxes/{ask('POST', f'{address}/sandboxes', image='small')['sandbox_id']}"
    assert ask("GET", f"{box}/wait")["ready"]
    job = ask("POST", f"{box}/exec", command="echo kept >f; until test -e go; do sleep .1; done; cat f")["job_id"]

    def containers():
        return {pod["status"]["containerStatuses"][0]["containerID"] for pod in replicas().values()}

    before = containers()
    if how == "kill":
        for pod in replicas().values():
            kill(pod)
    else:
        install(namespace, "maxSandboxes=999")
    wait_for(lambda: len(containers() - before) == len(pods(objects.CLIENT)) == 2 and answers(address))
    ask("POST", f"{box}/files", path="go", content="")
    assert ask("GET", f"{address}/jobs/{job}/wait")["stdout"] == "kept\n"
    ask("DELETE", box)


def test_a_killed_client_leaves_no_pod(address):
    with doomed_client(address, setup="import forkyard.wire.client as c; c.LEASE = 12"):
        assert len(pods(objects.OWNER)) >= 3
    wait_for(lambda: not pods(objects.OWNER))


def test_killing_a_replica_during_a_run_loses_and_doubles_no_episode(address, endpoint, tmp_path):
    """The model keeps 24 attempts waiting, on both replicas, until one is dead."""
    doomed, killed = next(iter(replicas().values())), threading.Event()
    gathered = threading.Barrier(24, lambda: (kill(doomed), killed.set()))

    def respond(request):
        if len(endpoint.requests) > 30 and not killed.is_set():
            gathered.wait(120)
        return "Done."

    endpoint.respond, out = respond, tmp_path / "run"
    options = ["--model", "openai/m", "--base-url", endpoint.url, "--split", "test", "-k", 2, "--concurrency", 24]
    forkyard("eval", f"{address}/worlds/orders", *options, "--out", out)
    with read_run(out) as store:
        episodes, lost = list(store.episodes()), list(store.abandoned())
        planned = [(task.id, attempt) for task in store.manifest.tasks for attempt in range(2)]
    assert [(episode.task, episode.attempt) for episode in episodes if not episode.error] == planned
    assert report(out).complete and lost and all(episode.error for episode in lost)
    played = [request for request in endpoint.requests if request["messages"][0]["role"] == "system"]
    assert len(played) == len(planned) + sum(bool(episode.usage) for episode in lost)


def test_the_conformance_suite_passes_through_it(address, monkeypatch):
    monkeypatch.setenv("FORKYARD_TEST_RUNTIME", address)
    run(sys.executable, "-m", "pytest", "-q", ROOT / "tests/sandbox/test_conformance.py")
