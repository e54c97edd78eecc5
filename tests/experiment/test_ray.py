"""Ray looks for outside addresses by itself, so the cluster runs in namespaces of its own, with only loopback."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from support import Endpoint, call, eventually, forkyard, running, solution, write_world

from forkyard import report
from forkyard.rollout.store import read_run

INSERT = "insert into t (v) values (1)"


@pytest.mark.slow
def test_losing_a_node_loses_and_doubles_no_episode(tmp_path):
    write_world(
        tmp_path / "world", tasks=[{"id": f"t{n}", "query": f"{n}", "solution": solution(INSERT)} for n in range(20)]
    )
    inside = [
        "unshare",
        "-rnpf",
        "--mount-proc",
        "--kill-child",
        "sh",
        "-ec",
        'ip link set lo up; mount -t tmpfs none /mnt; "$@"',
        "sh",
    ]
    env = {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin", "PYTHONPATH": str(Path(__file__).parents[1])}
    env |= {"HOME": str(tmp_path), "RAY_USAGE_STATS_ENABLED": "0", "RAY_TMPDIR": "/mnt"}
    done = subprocess.run(
        [*inside, sys.executable, __file__], cwd=tmp_path, env=env, capture_output=True, text=True, timeout=500
    )
    assert done.returncode == 0, done.stdout + done.stderr
    result = report(tmp_path / "run")
    assert (result.planned, result.passed, result.complete) == (100, 100, True)
    with read_run(tmp_path / "run") as store:
        assert not store.connection.execute("select count(*) from replaced").get
    assert done.stdout.count("a Ray worker was lost") == 1  # the next one was not sent to the dead node


@pytest.mark.slow
async def test_a_worker_whose_world_differs_says_how(tmp_path):
    from forkyard.experiment.ray_runner import _Actor

    async def played_by_a_worker():
        actor = _Actor()
        await actor.open(manifest.plan, manifest, {}, Path.cwd())
        try:
            return await actor.play("t", 0)
        finally:
            await actor.close()

    task = {"id": "t", "query": "Add one.", "solution": solution(INSERT)}
    write_world(tmp_path / "world", tasks=[task])
    forkyard("eval", tmp_path / "world", "--agent", "solution", "-k", 1, "--out", tmp_path / "run")
    with read_run(tmp_path / "run") as store:
        manifest = store.manifest
    assert (await played_by_a_worker()).outcome == "pass"
    write_world(tmp_path / "world", tasks=[task | {"query": "Add two."}])
    assert "task t: changed" in await played_by_a_worker()


def main():
    from ray.cluster_utils import Cluster

    assert "no Ray cluster" in forkyard("eval", "world", "--agent", "idle", "--executor", "ray", status=2).stderr
    small = {"num_cpus": 1, "object_store_memory": 100 << 20, "node_ip_address": "127.0.0.1"}
    with Endpoint() as endpoint:
        cluster = Cluster(initialize_head=True, head_node_args=small | {"include_dashboard": False})
        doomed, lock = [cluster.add_node(**small)], threading.Lock()

        def respond(request):
            assert request["headers"]["authorization"] == "Bearer only-the-caller-has-it"
            with lock:  # no attempt can end while this is held
                if doomed and len(endpoint.requests) > 40:
                    kill(doomed.pop())
            return "Done." if request["messages"][-1]["role"] == "tool" else call("sql", query=INSERT)

        def kill(node):
            """Ray kills only the raylet. Its worker plays on for two seconds or so, enough to finish the run."""
            assert eventually(lambda: len(clients()) == 2, 120)
            workers = clients()
            cluster.remove_node(node, allow_graceful=False)
            assert eventually(lambda: not all(map(running, workers)), 90)

        def clients():
            listed = subprocess.check_output(
                ["ss", "-Htnp", "state", "established", f"dport = :{endpoint.server_port}"], text=True
            )
            return {line.partition("pid=")[2].partition(",")[0] for line in listed.splitlines() if "ray::" in line}

        endpoint.respond = respond
        options = ["--model", "openai/m", "--base-url", endpoint.url, "-k", 5, "--concurrency", 6, "--retries", 0]
        env = {"RAY_ADDRESS": cluster.address, "OPENAI_API_KEY": "only-the-caller-has-it"}
        print(forkyard("eval", "world", *options, "--executor", "ray", "--out", "run", env=env).stderr)
        cluster.shutdown()


if __name__ == "__main__":
    main()
