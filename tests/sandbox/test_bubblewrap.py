import asyncio
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import roots
from support import eventually, forkyard

from forkyard import BadInput, Limits, SandboxError, open_sandboxes
from forkyard.core.errors import NoShell
from forkyard.sandbox.bubblewrap.layers import MAX_DEPTH
from forkyard.sandbox.bubblewrap.owners import id_maps
from forkyard.sandbox.bubblewrap.registry import parse


@pytest.fixture
async def local(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    async with open_sandboxes("bubblewrap") as opened:
        yield opened


@pytest.fixture
def registry(tmp_path):
    if not shutil.which("docker-registry"):
        pytest.skip("install docker-registry")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{(port := free.getsockname()[1])}"
    settings = (
        f"version: 0.1\nstorage: {{filesystem: {{rootdirectory: {tmp_path}/blobs}}}}\nhttp: {{addr: '{address}'}}"
    )
    (tmp_path / "registry.yml").write_text(settings)
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(["docker-registry", "serve", tmp_path / "registry.yml"], **quiet) as process:
        assert eventually(lambda: socket.socket().connect_ex(("127.0.0.1", port)) == 0)
        yield address
        process.kill()


async def test_the_host_image_is_read_only_and_has_no_home_secret_or_capability(local):
    box = await local.create(hidden=["/usr/share/doc"])
    assert (await box.exec("git --version && echo a >/etc/mine && awk 'BEGIN {}'")).exit_code == 0
    for denied in (
        "touch /usr/new",
        "rm $(command -v python)",
        "cat /etc/shadow",
        f"ls {__file__}",
        "unshare -r true",
        "ls /usr/share/doc/*",
    ):
        assert (await box.exec(denied)).exit_code != 0, denied
    for unchanging in ("chmod 666 /dev/null", "chmod 444 /proc/cpuinfo", "test -w /proc/sys/kernel/core_pattern"):
        assert (await box.exec(unchanging)).exit_code != 0, unchanging
    assert (await box.exec("ls -A /root /home")).stdout.split() == ["/home:", "/root:"]
    capabilities = (await box.exec("grep -h ^Cap /proc/[0-9]*/status | cut -f2 | sort -u")).stdout
    assert capabilities == "0000000000000000\n"
    assert (await box.exec("readlink /proc/$PPID/fd/0")).exit_code != 0  # the supervisor's
    assert (await box.exec("ls /proc/self/fd")).stdout.split() == ["0", "1", "2", "3"]


async def test_the_network_can_be_turned_on(local, image):
    with socket.create_server(("127.0.0.1", 0)) as server:
        await (await local.create(image, network=True)).exec(f"echo hi | nc 127.0.0.1 {server.getsockname()[1]} &")
        server.settimeout(30)
        assert server.accept()[0].recv(9) == b"hi\n"


async def test_a_long_line_of_forks_is_flattened_without_a_change(local, image):
    box = await local.create(image)
    changes = {1: "rm -r /etc/old /bin/cal; touch kind", 3: "mkdir /etc/old; touch /etc/old/new", 5: "rm kind"}
    changes |= {
        7: "mkdir -m 700 kind; touch kind/a",
        20: "rm kind/a f2",
        21: "mkdir locked; touch locked/a; chmod 0 locked",
    }
    for number in range(2 * MAX_DEPTH + 5):
        assert (await box.exec(f"echo {number} >>log; touch f{number}; {changes.get(number, '')}")).exit_code == 0
        async with box:
            box = await box.fork()
        assert len(box.machine.frozen) <= MAX_DEPTH
    seen = await box.exec(
        "wc -l <log; ls /etc/old; ls kind; stat -c %a kind locked; ls f* | wc -l; ls /bin | grep -x cal"
    )
    assert (seen.stdout.split(), seen.stderr) == (["37", "new", "700", "0", "36"], "")
    await box.close()
    await local.runtime.shared.layers.sweeping
    assert sorted(path.name for path in local.runtime.shared.layers.folder.iterdir()) == ["base", "host"]


async def test_an_image_is_pulled_once_and_its_layers_stay_inside(local, registry, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    first = roots.layer(
        roots.busybox_root(tmp_path / "root"), {"gone": "", f"{outside}/kept": ""}, {"out": str(outside)}
    )
    files = {".wh.gone": "", "etc/old/a": "", "etc/old/.wh..wh..opq": "", "out/planted": "", "../../climbed": ""}
    name = roots.push(registry, "team/tools", [first, roots.layer(files=files)], Env=["A=b=c"], WorkingDir="/srv")
    seen = await (await local.create(name, workdir=None)).exec("echo $A $PWD; ls /etc/old; ls /out/ /climbed /gone")
    assert seen.stdout.split() == ["b=c", "/srv", "a", "/climbed", "/out/:", "kept", "planted"]
    assert not list(outside.iterdir())
    with pytest.raises(BadInput, match="no such image"):
        await local.create(f"{registry}/team/none")
    other = roots.push(registry, "team/other", [first])
    for blob in (tmp_path / "blobs").rglob("data"):
        if blob.stat().st_size > 100_000:
            blob.write_bytes(bytes(blob.stat().st_size))
    with pytest.raises(SandboxError, match="does not match"):
        await local.create(other)
    async with open_sandboxes("bubblewrap") as later:
        assert await (await later.create(name)).read("/etc/old/a") == b""


async def test_a_folder_replaces_a_link_and_an_image_keeps_its_owners_for_several_users(local, registry, tmp_path):
    first = roots.layer(roots.busybox_root(tmp_path / "root"), {"target/kept": ""}, {"link": "/target"})
    (tmp_path / "second/link").mkdir(parents=True)
    second = roots.layer(tmp_path / "second", {"link/new": "", "link/.wh..wh..opq": ""}, owner=33)
    name = roots.push(registry, "team/links", [first, second], User="www", Entrypoint=["/start"])
    for users in (False, True):
        box = await local.create(name, users=users)
        seen = await box.exec("ls /link; ls /target; stat -c %F /link; stat -c %u /link/new")
        assert seen.stdout.split() == ["new", "kept", "directory", "33" if users and not id_maps().single else "0"]
        assert box.machine.image_settings() == ("www", ("/start",))


async def test_with_several_users_root_has_no_more_than_a_containers_rights(local):
    box = await local.create(users=True)
    assert "CapBnd:\t00000000000004fb" in (await box.exec("cat /proc/self/status")).stdout
    for command in ("unshare -U true", "mount -t tmpfs none /tmp", "chmod 755 /usr/bin/env", "chmod 666 /dev/null"):
        assert (await box.exec(command)).exit_code, command
    assert (await box.exec("echo 9 > /proc/sys/user/max_user_namespaces || cat /proc/$PPID/environ")).exit_code


def test_references_read_as_docker_reads_them():
    assert parse("python:3.12") == ("docker.io", "library/python", "3.12")
    assert parse("team/tool") == ("docker.io", "team/tool", "latest")
    assert parse(f"localhost:5000/a/b:c@sha256:{'0' * 64}") == ("localhost:5000", "a/b", f"sha256:{'0' * 64}")


async def test_a_bad_root_is_named(local, tmp_path):
    for image, error, cause in (
        (tmp_path / "none", BadInput, "no such folder"),
        ("/", BadInput, "every file"),
        (tmp_path, NoShell, "/bin/sh"),
    ):
        with pytest.raises(error, match=cause):
            await local.create(image)
    assert not await local.runtime.machines("")


def test_without_a_runtime_nothing_runs():
    refusal = forkyard("serve", "--port", 0, env={"PATH": ""}, status=2).stderr
    assert "install bubblewrap" in refusal and "docker" in refusal


@pytest.mark.slow
@pytest.mark.skipif(os.getuid() != 0, reason="the suite has already run as an ordinary user")
def test_the_suite_passes_as_an_ordinary_user():
    """In a mount namespace of its own, where the way to Python and the checkout is open to all."""
    top = Path(__file__).parents[2]
    needed = {Path(place).resolve() for place in (sys.base_prefix, sys.prefix, top)}
    closed = {path: parent for path in needed for parent in path.parents if not parent.stat().st_mode & 0o001}
    script = [f"exec {n}<{path}" for n, path in enumerate(closed, 3)]
    script += [f"mount -t tmpfs -o mode=755 none {parent}" for parent in set(closed.values())]
    script += [f"mkdir -p {path}; mount -c --bind /proc/self/fd/{n} {path}" for n, path in enumerate(closed, 3)]
    user = "setpriv --reuid 65534 --regid 65534 --clear-groups env HOME=/nonexistent USER=nobody LOGNAME=nobody"
    options = "-q -p no:cacheprovider -p no:hypothesispytest -m 'not slow' -k 'not served'"
    script += [f"{user} {sys.executable} -m pytest {options} tests/sandbox/test_conformance.py {__file__}"]
    done = subprocess.run(["unshare", "-m", "sh", "-ec", "\n".join(script)], cwd=top, capture_output=True, text=True)
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout + done.stderr


async def test_a_process_that_keeps_stopping_supervisors_hangs_nothing(local):
    box = await local.create()
    await box.exec("echo kept >f; (sleep .2; while :; do kill -STOP -1; done) >/dev/null 2>&1 &")
    await asyncio.sleep(0.4)
    async with asyncio.timeout(60):
        await box.exec("sleep 1")
        assert await box.read("f") == b"kept\n"


async def test_a_background_writer_cannot_fill_the_disk(local):
    box = await local.create(limits=Limits(disk_mb=2))
    await box.exec("(for n in $(seq 999); do head -c 500000 /dev/zero >$n; sleep .1; done) >/dev/null 2>&1 &")
    async with asyncio.timeout(80):
        while box.machine.busy():
            await asyncio.sleep(0.1)
    assert (await box.exec("echo more >more")).exit_code != 0
    assert (await box.exec("rm *")).exit_code == (await box.exec("echo more >more")).exit_code == 0


async def test_a_working_folder_that_cannot_be_made_fails_the_command(local):
    result = await (await local.create(workdir="/usr/none")).exec("pwd")
    assert (result.exit_code, result.stdout) == (126, "") and "/usr/none" in result.stderr
