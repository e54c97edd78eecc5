import base64
import json
import os
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

import httpx2
import pytest
from support import eventually, forkyard, service
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from forkyard import BadInput, sync

KEYS = {"FORKYARD_API_KEY": "first+key&=%41, second-key"}


def client(process, key="first+key&=%41"):
    return httpx2.Client(base_url=process.address, headers={"X-API-Key": key} if key else {}, timeout=60)


@pytest.fixture(scope="module")
def served():
    with service("--max-sandboxes", 4, env=KEYS) as process:
        yield process
        assert "first+key" not in process.log()


@pytest.fixture
def api(served):
    with client(served) as http:
        yield http
        for kind in ("sandboxes", "snapshots"):
            for record in http.get(f"/{kind}").json()[kind]:
                http.delete(f"/{kind}/{record['sandbox_id']}")


def create(api, **fields):
    record = api.post("/sandboxes", json={"image": "host", **fields}).raise_for_status().json()
    assert api.get(f"/sandboxes/{record['sandbox_id']}/wait").json()["ready"]
    return f"/sandboxes/{record['sandbox_id']}"


def run(api, box, command, **fields):
    return api.post(f"{box}/exec", json={"command": command, "wait": True, **fields}).raise_for_status().json()


def processes_with(mark):
    return [
        line for line in subprocess.check_output(["ps", "-eww", "-o", "args"], text=True).splitlines() if mark in line
    ]


def test_a_sandbox_from_creation_to_deletion(api):
    asked = {"image": "host", "sandbox_id": "a-1", "cpu": "500m", "memory": "1Gi", "timeout": 60}
    made = api.post("/sandboxes", json=asked)
    assert made.json().items() >= (asked | {"status": "pending", "block_network": True}).items()
    assert (made.json()["limits"]["cpus"], made.json()["limits"]["memory_mb"]) == (0.5, 1024)
    job = run(api, "/sandboxes/a-1", ["echo", "$PWD", ">f;", "cat f"], cwd=None, env=None, timeout_seconds=None)
    assert (job["status"], job["stdout"], job["error"]) == ("succeeded", "/workspace\n", None)
    assert api.post("/sandboxes", json=asked).json()["created_at"] == made.json()["created_at"]
    assert api.post("/sandboxes", json=asked | {"block_network": False}).status_code == 409
    assert api.post(f"{create(api)}/fork", json={"sandbox_id": "a-1"}).status_code == 409
    assert api.post("/sandboxes/a-1/heartbeat").json() == {"status": "ok", "sandbox_id": "a-1"}
    for _ in range(2):
        assert api.delete("/sandboxes/a-1").json() == {"status": "deleted", "sandbox_id": "a-1"}
    assert api.get("/sandboxes/a-1").status_code == 404 and "X-Request-ID" in made.headers
    assert api.get(f"/jobs/{uuid.UUID(job['job_id'])}").json() == job


def test_a_timeout_is_124_and_124_is_no_timeout(api):
    late = run(api, box := create(api), "echo a; sleep 30", timeout_seconds=0.3)
    assert (late["status"], late["exit_code"], late["stdout"]) == ("failed", 124, "a\n") and "timed out" in late[
        "error"
    ]
    assert run(api, box, "exit 124")["error"] is None
    assert run(api, box, "pwd", cwd="/nowhere")["status"] == "failed"
    assert run(api, box, "seq 9999", max_output=10)["dropped_bytes"] == 48_878
    run(api, box, "echo 'export A=1; . ~/.bashrc' >~/.profile; echo 'case $- in *i*) B=2;; esac' >~/.bashrc")
    login = run(api, box, "echo $A$B", login_shell=True)
    assert (login["stdout"], login["stderr"]) == ("12\n", "")


def test_jobs_queue_in_order_and_can_be_cancelled(api):
    box, commands = create(api), ["sleep 300", "echo 1 >>log", "echo 2 >>log", "echo 3 >>log"]
    jobs = [f"/jobs/{run(api, box, command, wait=False)['job_id']}" for command in commands]
    assert eventually(lambda: api.get(jobs[0]).json()["status"] == "running")
    assert api.get(f"{jobs[1]}/wait?timeout=0.1").json()["status"] == "queued"
    for job in (jobs[2], jobs[0]):
        assert api.post(f"{job}/cancel").json()["error"] == "the job was cancelled"
    assert run(api, box, "cat log")["stdout"] == "1\n3\n"
    assert api.get(f"/jobs/{uuid.uuid4()}").status_code == 404
    assert run(api, box, "kill -9 -1; sleep 9")["status"] == "failed" and run(api, box, "true")["exit_code"] == 0


def test_files_and_patches(api):
    files = f"{create(api)}/files"
    assert api.post(files, json={"path": "/workspace/d/f", "content": "b25lCg=="}).json()["size"] == 4
    patch = {"patch": "--- a/d/f\n+++ b/d/f\n@@ -1 +1 @@\n-one\n+two\n"}
    assert [api.post(files.replace("files", "apply_patch"), json=patch).json()["success"] for _ in "12"] == [
        True,
        False,
    ]
    assert base64.b64decode(api.get(files, params={"path": "d/f"}).json()["content"]) == b"two\n"
    assert [(entry["name"], entry["type"]) for entry in api.get(f"{files}/list").json()["files"]] == [
        ("d", "directory")
    ]
    assert [api.get(files, params={"path": path}).status_code for path in ("gone", "d", "a\0")] == [404, 400, 400]
    assert api.post(files, json={"path": "f", "content": "*"}).status_code == 422


def test_forks_and_snapshots(api):
    run(api, box := create(api), "echo then >f")
    fork, snapshot = api.post(f"{box}/fork").json(), api.post(f"{box}/snapshots").json()["snapshot_id"]
    run(api, box, "echo now >f")
    api.delete(box)
    later = api.post(f"/snapshots/{snapshot}/fork", json={"sandbox_id": "later"}).json()
    for record in (fork, later):
        assert run(api, f"/sandboxes/{record['sandbox_id']}", "cat f")["stdout"] == "then\n"
    assert {record["sandbox_id"] for record in api.get("/sandboxes").json()["sandboxes"]} == {
        fork["sandbox_id"],
        "later",
    }
    assert api.post(f"/sandboxes/{snapshot}/exec", json={"command": "ls"}).status_code == 404


def test_a_key_sees_only_its_own_and_has_a_cap(api, served):
    job = run(api, box := create(api, sandbox_id="mine"), "touch f")
    with client(served, "second-key") as other, client(served, "wrong") as wrong, client(served, None) as nobody:
        assert [http.get("/sandboxes").status_code for http in (nobody, wrong)] == [401, 403]
        assert nobody.get("/health").json() == {"status": "healthy"}
        assert other.get("/sandboxes").json() == {"sandboxes": []}
        assert [other.get(path).status_code for path in (box, f"/jobs/{job['job_id']}")] == [404, 404]
        assert [api.post(f"{box}/fork").status_code for _ in range(4)] == [200, 200, 200, 429]
        assert run(other, create(other, sandbox_id="mine"), "ls")["stdout"] == ""
        other.delete(box)
    assert run(api, box, "ls")["stdout"] == "f\n"


@pytest.mark.parametrize(
    "fields", [{"image": "/etc"}, {"image": None}, {"cpu": "lots"}, {"memory": "1Ki"}, {"sandbox_id": "../x"}]
)
def test_a_bad_creation_is_refused(api, fields):
    assert api.post("/sandboxes", json={"image": "host"} | fields).status_code == 422


def test_a_bad_image_fails_with_its_cause(api):
    record = api.post("/sandboxes", json={"image": "Not An Image"}).json()
    failed = api.get(f"/sandboxes/{record['sandbox_id']}/wait").json()
    assert (failed["ready"], failed["status"]) == (False, "failed") and "is not an image" in failed["status_message"]


def test_a_large_body_is_refused_before_it_is_read(api, served):
    with socket.create_connection(("127.0.0.1", httpx2.URL(served.address).port), timeout=30) as raw:
        raw.sendall(b"POST /sandboxes HTTP/1.1\r\nHost: a\r\nX-API-Key: second-key\r\nContent-Length: 99999999\r\n\r\n")
        assert b" 413 " in raw.recv(99)
    chunks = (b" " * (1 << 20) for _ in range(65))
    assert api.post("/sandboxes", content=chunks, headers={"Content-Type": "application/json"}).status_code == 413


def test_the_terminal_socket(api, served):
    address = f"ws{served.address[4:]}{create(api)}/exec/pty?api_key="
    with connect(address + "first+key&=%41") as terminal:
        terminal.send(json.dumps({"type": "init", "cmd": ["sh", "-c", "read a; stty size; exit 7"]}))
        assert [json.loads(terminal.recv(30))["type"] for _ in "12"] == ["ready", "keep_alive"]
        for frame in ({"type": "new"}, {"type": "resize", "rows": 9, "cols": 99}, {"type": "stdin", "data": "Cg=="}):
            terminal.send(json.dumps(frame))
        *output, last = map(json.loads, terminal)
    assert b"9 99" in b"".join(base64.b64decode(frame.get("data", "")) for frame in output)
    assert last == {"type": "exit", "code": 7}
    with connect(address + "first+key&=%41") as terminal, pytest.raises(ConnectionClosed, match="4400"):
        terminal.send("{}")
        list(terminal)
    for key in ("wrong", "second-key"):
        with pytest.raises(InvalidStatus):
            connect(address + key)


def test_deleting_a_snapshot_spares_a_sandbox_of_that_id(api):
    box = create(api, sandbox_id="a")
    api.post(f"{box}/snapshots", json={"sandbox_id": "b"}).raise_for_status()
    assert api.delete("/snapshots/a").status_code == api.delete("/sandboxes/b").status_code == 200
    assert api.get(box).status_code == api.get("/snapshots/b").status_code == 200
    api.delete("/snapshots/b")
    assert api.get("/snapshots/b").status_code == 404


def test_the_client_reads_the_keys_as_the_service_does(served, monkeypatch):
    monkeypatch.setenv("FORKYARD_API_KEY", ", second-key")  # as from "$UNSET, $KEY"
    with sync.open_sandboxes(served.address) as sandboxes:
        assert sandboxes.create().exec("true").exit_code == 0


def test_a_sync_fork_takes_mounts(tmp_path):
    (file := tmp_path / "shown").write_text("here")
    with sync.open_sandboxes("bubblewrap") as sandboxes:
        assert sandboxes.create().fork(mounts=[str(file)]).read(str(file)) == b"here"


def test_the_sync_client(served, monkeypatch):
    with pytest.raises(BadInput, match="FORKYARD_API_KEY"), sync.open_sandboxes(served.address):
        pass
    monkeypatch.setenv("FORKYARD_API_KEY", "second-key")
    with sync.open_sandboxes(served.address) as sandboxes:
        (box := sandboxes.create(env={"A": "b"})).write("f", "a")
        with box.snapshot() as snapshot, snapshot.fork().terminal("cat f; printf $A") as terminal:
            assert b"".join(iter(terminal.read, b"")) == b"ab" and terminal.exit_code == 0
    assert client(served, "second-key").get("/sandboxes").json() == {"sandboxes": []}


def test_without_a_key_only_programs_on_loopback_are_served():
    assert "FORKYARD_API_KEY" in forkyard("serve", "--host", "0.0.0.0", status=2).stderr
    with service() as process, client(process, None) as api:
        headers = [{}, {"Origin": "http://page.example"}, {"Host": "page.example"}]
        assert [api.get("/sandboxes", headers=given).status_code for given in headers] == [200, 403, 403]
        assert "cannot listen" in forkyard("serve", "--port", api.base_url.port, status=2).stderr


@pytest.mark.slow
def test_a_lease_ends_an_unused_sandbox_but_not_a_busy_one():
    with service("--lease", 2) as process, client(process, None) as api:
        mark = f"sleep 300.{time.time_ns()}"
        run(api, idle := create(api), f"{mark} &")
        assert run(api, create(api), "sleep 5")["exit_code"] == 0
        assert eventually(lambda: not processes_with(mark)) and api.get(idle).status_code == 404


def test_a_killed_client_leaves_no_command_running(served):
    mark = f"sleep 300.{time.time_ns()}"
    script = "from forkyard.sync import *\nwith open_sandboxes(input()) as s: s.create().exec(input())"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, env=KEYS, text=True) as process:
        print(served.address, mark, sep="\n", file=process.stdin, flush=True)
        assert eventually(lambda: processes_with(mark))
        process.kill()
    assert eventually(lambda: not processes_with(mark))
    with client(served) as api:
        (left,) = api.get("/sandboxes").json()["sandboxes"]
        assert left["lease_seconds"] == 60
        api.delete(f"/sandboxes/{left['sandbox_id']}")


@pytest.mark.parametrize("ending", ["kill", "terminate"])
def test_an_ended_service_leaves_no_process_mount_group_or_file(tmp_path, ending):
    mark = f"sleep 300.{time.time_ns()}"
    with service(env={"FORKYARD_SCRATCH": str(tmp_path)}) as process, client(process, None) as api:
        run(api, create(api), f"mkdir -p a/b; chmod 0 a; (setsid {mark} &); kill -STOP 2")
        (scratch,) = tmp_path.iterdir()
        assert processes_with(mark) and processes_with(str(scratch))
        getattr(process, ending)()
    assert eventually(lambda: not processes_with(mark) and not processes_with(str(scratch)) and not scratch.exists())
    assert str(scratch) not in Path("/proc/mounts").read_text()
    assert not [folder for folder, _, _ in os.walk("/sys/fs/cgroup") if scratch.name in folder]
