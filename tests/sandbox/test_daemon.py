"""The kit's daemon, in an image with no C library. Every one runs in a new process namespace, as it must."""

import asyncio
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, aclosing, suppress
from types import SimpleNamespace

import pytest
import roots

from forkyard.core.errors import ConnectionLost
from forkyard.sandbox import kit, transfer
from forkyard.sandbox.channel import StreamChannel
from forkyard.sandbox.inside.frames import DATA
from forkyard.sandbox.kubernetes.keys import Keys
from forkyard.sandbox.sandbox import Sandbox
from forkyard.sandbox.spec import SandboxInfo

pytestmark = pytest.mark.skipif(not shutil.which("bwrap"), reason="install bubblewrap")
KEYS = Keys(b"seed")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    subprocess.run([sys.executable, "-I", kit.__file__, folder := tmp_path_factory.mktemp("kit") / "kit"], check=True)
    return folder


def contained(root, built, *options):
    mounts = ["--bind", root, "/", "--ro-bind", built, kit.MOUNT, "--proc", "/proc", "--dev", "/dev"]
    return ["bwrap", "--unshare-all", "--share-net", "--die-with-parent", "--clearenv", *mounts, *options]


@pytest.fixture
def start(built, tmp_path):
    """Gives what a Sandbox needs of a machine."""

    async def start(name="pod", lease=300, options=(), prepare=lambda root: None):
        prepare(root := roots.busybox_root(tmp_path / name))
        await asyncio.sleep(0.05)  # a tick of the file clock, so that the image is older than the daemon
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        settings = {"host": "127.0.0.1", "port": port, "token_hash": KEYS.token_hash(name), "lease": lease}
        command = kit.daemon_command("listen", file_size=1 << 22, **settings)
        process = stack.enter_context(subprocess.Popen([*contained(root, built, "--as-pid-1", *options), *command]))
        stack.callback(process.kill)

        async def reach():
            return StreamChannel(*await asyncio.open_connection("127.0.0.1", port))

        async def connect(**hello):
            await (channel := await reach()).tell(**{"token": KEYS.token(name)} | hello)
            return await channel.greeted()

        while process.poll() is None:
            with suppress(ConnectionRefusedError):
                await (await reach()).close()
                return SimpleNamespace(
                    info=SandboxInfo(), connect=connect, reach=reach, disk_used=unmeasured, process=process
                )
            await asyncio.sleep(0.02)
        pytest.fail("the daemon ended")

    async def unmeasured():
        return None

    with ExitStack() as stack:
        yield start


@pytest.mark.parametrize("mode", ["hold", "listen", "stdio"])
def test_it_refuses_to_run_beside_other_processes(built, tmp_path, mode):
    command = [*contained(tmp_path, built), *kit.daemon_command(mode, file_size=None)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (1, "") and "only in a container of its own" in done.stderr


async def test_only_its_own_token_gets_in(start):
    machine = await start()
    async with await machine.reach():  # one who says nothing holds up nobody
        for wrong in (KEYS.token("other"), KEYS.token_hash("pod"), "", None, "x" * 1000):
            with pytest.raises(ConnectionLost):
                await machine.connect(token=wrong)
        async with await machine.reach() as channel:
            await channel.send(DATA, b"\xff")
            with pytest.raises(ConnectionLost):
                await channel.receive()
        assert (await Sandbox(machine).exec("echo in")).stdout == "in\n"


async def test_commands_get_the_images_variables_and_not_the_clusters(start):
    given = {"PYTHONHOME": "/else", "LD_LIBRARY_PATH": "/x", "FORKYARD_POD_IP": "1", "KUBERNETES_SERVICE_HOST": "2"}
    box = Sandbox(await start(options=[word for pair in given.items() for word in ("--setenv", *pair)]))
    found = dict(line.split("=", 1) for line in (await box.exec(["env"])).stdout.splitlines())
    assert found.keys() - {"PWD"} == {"PATH", "HOME", "LANG", "PYTHONHOME", "LD_LIBRARY_PATH"}
    assert found["PYTHONHOME"] == "/else"


async def test_an_images_preloaded_libraries_stay_out_of_it(start, capfd):
    await start(prepare=lambda root: (root / "etc" / "ld.so.preload").write_text("/planted.so\n"))
    assert "planted.so" not in capfd.readouterr().err


async def test_it_survives_signals_hides_and_reaps(start):
    box = Sandbox(await start(options=["--cap-drop", "ALL"]))
    await box.exec("for name in INT TERM HUP ALRM KILL STOP; do kill -$name 1; done; sleep 300 & kill -9 $PPID")
    assert (await box.exec("cat /proc/1/environ")).exit_code == 1
    assert (await box.exec("while ps -o stat | grep -q ^Z; do sleep .1; done", timeout=20)).exit_code == 0
    assert (await box.exec("head -c 5000000 /dev/zero >big")).exit_code != 0


async def test_it_ends_with_its_lease_unless_that_is_extended(start):
    kept = await start("kept", lease=4)
    await (await kept.connect(lease=300)).close()
    await (await kept.connect(lease=0.01)).close()  # a pool's late renewal does not cut it short
    lapsed = await start("lapsed", lease=4)
    with pytest.raises(ConnectionLost):
        await lapsed.connect(token="wrong", lease=300)
    assert await asyncio.to_thread(lapsed.process.wait, 60) == 0
    assert (await Sandbox(kept).exec("true")).exit_code == 0


async def test_changes_travel_from_one_to_another(start):
    parent, child = await start("parent"), await start("child")
    await Sandbox(parent).exec("rm -r /etc/old /bin/cal; echo file >/etc/old; echo 1 >/dev/shm/x; mkdir -m 700 d")
    async with aclosing(transfer.pull(parent, do="send_changes")) as changes:
        frames = [frame async for frame in changes]
    assert sum(len(payload) for _, payload in frames) < 20_000  # neither the image nor the kit
    await transfer.push(child, frames, do="take_tree", path="/")
    result = await Sandbox(child).exec("cat /etc/old; stat -c %a d; ls /bin/cal /dev/shm/x /bin/ls")
    assert result.stdout == "file\n700\n/bin/ls\n"
