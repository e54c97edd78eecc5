"""What every runtime does alike. The image has busybox and nothing else."""

import asyncio
import os
import time

import pytest

from forkyard import BadInput, Limits, SandboxError
from forkyard.sandbox.bubblewrap.owners import id_maps

ESCAPING = "(setsid sh -c 'sleep 1.5; touch /late' &) ; sleep 300 & sleep 300"


async def out(box, command, **settings):
    result = await box.exec(command, **settings)
    assert result.exit_code == 0, result
    return result.stdout.strip()


async def sleepers(box):
    return int(await out(box, "ps -o stat,args | grep -v ^Z | grep -c '[s]leep' || true"))


async def until(condition):
    async with asyncio.timeout(30):
        while not await condition():
            await asyncio.sleep(0.05)


def unenforced(sandboxes, **reasons):
    if reason := reasons.get(sandboxes.runtime.name):
        pytest.skip(reason)


async def test_a_command_has_its_streams_status_folder_and_variables(create):
    box = await create(env={"A": "1", "B": "1"})
    result = await box.exec("cat; echo $A$B $PWD >&2; printf '\\377'; exit 3", stdin=b"in\n", env={"B": "2"})
    assert (result.exit_code, result.stdout, result.stderr) == (3, "in\n\ufffd", "12 /workspace\n")
    assert await out(box, ["printf", "%s|", "a b", "$A;"], cwd="/etc") == "a b|$A;|"
    assert await out(box, "wc -c", stdin=bytes(3_000_000)) == "3000000"
    assert await out(box, f"cat <<E | wc -c\n{'x' * 300_000}\nE") == "300001"
    assert await out(box, "yes | head -n 1; cat") == "y"
    assert (await box.exec("kill -9 $$")).exit_code == 137
    assert (await box.exec(["nothing"])).exit_code == 127
    missing = await box.exec("pwd", cwd="/nowhere")
    assert (missing.exit_code, missing.stdout, missing.stderr) == (126, "", "/nowhere: No such file or directory\n")
    with pytest.raises(BadInput, match="timeout"):
        await box.exec("true", timeout=-1)


async def test_with_users_an_owner_can_be_changed_and_a_command_can_be_anothers(create):
    box = await create(users=True)
    seen = await out(box, "touch /tmp/f && chown 7:8 /tmp/f && stat -c %u /tmp/f"), await out(box, "id -u", user="7:8")
    assert seen == (("0", "0") if id_maps().single else ("7", "7"))
    assert "no user nosuch" in (await box.exec("true", user="nosuch")).stderr


async def test_a_timeout_kills_the_whole_tree_and_nothing_else(box):
    await out(box, "sleep 600 >/dev/null 2>&1 &")
    result = await box.exec(f"echo begun; {ESCAPING}", timeout=0.5)
    assert (result.exit_code, result.timed_out, result.stdout) == (124, True, "begun\n")
    assert await sleepers(box) == 1
    await out(box, "sleep 1.5; test ! -e /late")
    assert not (await box.exec("exit 124")).timed_out


async def test_output_streams_and_cancelling_kills_the_tree(box):
    heard = asyncio.Queue()
    command = "(setsid sleep 300 &); echo one; echo two >&2; sleep 300"
    running = asyncio.create_task(box.exec(command, on_output=lambda *piece: heard.put_nowait(piece)))
    assert {await heard.get(), await heard.get()} == {("stdout", b"one\n"), ("stderr", b"two\n")}
    running.cancel()
    await asyncio.wait([running])
    assert await sleepers(box) == 0


async def test_a_background_child_neither_blocks_the_reply_nor_dies_of_writing(box):
    assert await out(box, "(until test -e /go; do echo x; sleep .1; done; touch /on) >&2 & echo ok", timeout=20) == "ok"
    await out(box, "sleep .5; touch /go; until test -e /on; do sleep .05; done", timeout=20)


async def test_output_past_the_cap_keeps_its_head_and_tail(box):
    for size, dropped in ((99, 0), (100, 0), (101, 1), (20_000_000, 19_999_900)):
        result = await box.exec(f"printf a; head -c {size - 2} /dev/zero; printf z", max_output=100)
        assert (result.dropped, result.stdout[0], result.stdout[-1]) == (dropped, "a", "z")
        assert (f"{dropped} bytes dropped" in result.stdout) == bool(dropped) and len(result.stdout) < 150


async def test_a_command_that_kills_everything_leaves_the_sandbox_alive(box):
    await box.write("kept", "yes")
    for command in ("kill -9 -1; sleep 1", "kill -9 $PPID; sleep 300", "kill -9 1"):
        await box.exec(command)
        assert await out(box, "cat kept") == "yes"
    assert await sleepers(box) == 0


async def test_commands_run_side_by_side(box):
    waiting = box.exec("until test -e /flag; do sleep .05; done", timeout=20)
    assert [r.exit_code for r in await asyncio.gather(waiting, box.exec("sleep .2; touch /flag"))] == [0, 0]


async def test_files(box):
    await box.write("a b/é.bin", data := os.urandom(3_000_000), mode=0o751)
    await box.write("a b/empty", "long")
    await box.write("a b/empty", "")
    assert await box.read("/workspace/a b/é.bin") == data and await box.read("a b/empty") == b""
    assert await out(box, "mkfifo pipe; stat -c %a 'a b'/*.bin") == "751"
    assert [(e.name, e.type, e.size) for e in await box.list("a b")] == [
        ("empty", "file", 0),
        ("é.bin", "file", len(data)),
    ]
    for call, error in (
        (box.read("gone"), FileNotFoundError),
        (box.read("a b"), IsADirectoryError),
        (box.write("a b", data), IsADirectoryError),
        (box.list("a b/empty"), NotADirectoryError),
        (box.read("pipe"), OSError),
        (box.read("/dev/zero"), OSError),
        (box.read("a b/é.bin", limit=10), OSError),
        (box.read("a\0"), BadInput),
    ):
        with pytest.raises(error):
            await call
    await out(box, "chmod 0 'a b'")
    await box.remove("a b")
    assert [entry.name for entry in await box.list()] == ["pipe"]


async def test_folders_travel_with_their_modes_and_links(box, tmp_path):
    (source := tmp_path / "source" / "deep").mkdir(parents=True)
    (source / "run").write_text("#!/bin/sh\necho ran")
    (source / "run").chmod(0o755)
    (source.parent / "link").symlink_to("deep/run")
    await box.upload(source.parent, "/srv/app")
    await box.upload(source / "run", "one/file")
    assert await out(box, "/srv/app/link; one/file") == "ran\nran"
    assert not await box.download("/srv/app", back := tmp_path / "back")
    assert (back / "link").is_symlink() and os.access(back / "link", os.X_OK)
    await box.download("one/file", tmp_path / "file")
    assert (tmp_path / "file").read_text() == (source / "run").read_text()


async def test_paths_and_links_cannot_leave_the_sandbox(box, tmp_path):
    (secret := tmp_path / "secret").write_text("outside")
    await out(box, f"mkdir d; ln -s {secret} d/absolute; ln -s . d/here; ln -s here/../secret d/climb; ln -s / root")
    for path in ("d/absolute", f"root{secret}", f"../../../..{secret}", f"/proc/self/root{secret}", str(secret)):
        with pytest.raises(FileNotFoundError):
            await box.read(path)
    await box.write(f"root/../..{secret}", "inside")
    assert sorted(await box.download("d", tmp_path / "d")) == ["absolute", "climb"]
    assert (secret.read_text(), await box.read("d/absolute")) == ("outside", b"inside")
    assert [path.name for path in (tmp_path / "d").iterdir()] == ["here"]


async def test_patches(box):
    await box.write("f", "one\n")
    patch = "--- a/f\n+++ b/f\n@@ -1 +1 @@\n-one\n+two"
    assert (await box.apply_patch(patch)).exit_code == 0
    assert (await box.apply_patch(patch.replace("one", "other").replace("two", "three"))).exit_code != 0
    assert await box.read("f") == b"two\n"


async def test_a_terminal(box):
    async def expect(text):
        seen = b""
        async with asyncio.timeout(20):
            while text not in seen:
                seen += (more := await terminal.read())
                assert more, seen[-200:]

    async with box.terminal("stty size; read x; stty size; echo got $x; exec cat", rows=30) as terminal:
        await expect(b"30 80")
        await terminal.resize(40, 100)
        await terminal.write(b"this\n")
        await expect(b"40 100\r\ngot this")
        await terminal.write(b"twice\n")
        await expect(b"twice\r\ntwice")
        await terminal.write(b"\x03")
        while await terminal.read():
            pass
        assert terminal.exit_code == -2
    async with box.terminal(["sleep", "300"]) as terminal:
        await terminal.signal("TERM")
        assert (await terminal.read(), terminal.exit_code) == (b"", -15)
    async with box.terminal(["seq", "50000"]) as terminal:
        await asyncio.sleep(0.3)
        await expect(b"\n50000")
    async with box.terminal(["sleep", "300"]):
        pass

    async def gone():
        return not await sleepers(box)

    await until(gone)


async def test_the_network_is_off_but_for_a_bridge(box, sandboxes):
    async def shout(reader, writer):
        writer.write((await reader.readexactly(2_000_000)).upper())
        await writer.drain()
        writer.close()

    async with await asyncio.start_server(shout, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        assert (await box.exec(f"nc 127.0.0.1 {port} </dev/null", timeout=10)).exit_code == 1
        if sandboxes.runtime.name != "kubernetes":  # there, a network policy does it
            assert await out(box, "ip -o addr | cut -d' ' -f2 | sort -u") == "lo"
        async with box.bridge("echo", "127.0.0.1", port):
            call = "yes | head -c 2000000 | nc ${ECHO_ADDRESS%:*} ${ECHO_ADDRESS#*:} | grep -c Y"
            assert await asyncio.gather(*(out(box, call) for _ in range(3))) == ["1000000"] * 3


async def test_sandboxes_see_nothing_of_each_other_or_of_us(create, monkeypatch):
    monkeypatch.setenv("OUR_SECRET", "hunter22")
    one, other = await create(), await create()
    await out(one, "touch /mine /tmp/mine /dev/shm/mine; sleep 300 >/dev/null 2>&1 &")
    assert await out(other, "ls /mine /tmp/mine /dev/shm/mine /var/run/secrets/*/* 2>/dev/null | wc -l") == "0"
    assert await sleepers(other) == 0
    assert "hunter22" not in (await one.exec("env; cat /proc/*/environ")).stdout
    assert (await one.exec("mount -t tmpfs none /tmp")).exit_code != 0
    assert await out(one, "grep NoNewPrivs /proc/self/status | cut -f2") == "1"


@pytest.mark.parametrize("busy", [False, True])
async def test_a_fork_carries_files_and_no_process(box, busy):
    await out(box, "rm -r /etc/old /bin/cal; mkdir /etc/old; echo 1 >/etc/old/new; echo 1 >/tmp/t; ln -s /tmp/t link")
    await out(box, "chmod 750 /etc/old" + "; sleep 300 >/dev/null 2>&1 &" * busy)
    async with await box.fork() as child:
        assert await out(child, "ls /etc/old; cat link; stat -c %a /etc/old; test ! -e /bin/cal") == "new\n1\n750"
        await out(child, "echo child >/tmp/t")
        await out(box, "echo parent >/etc/old/new")
        assert await out(box, "cat /tmp/t") == await out(child, "cat /etc/old/new") == "1"
        assert (await sleepers(box), await sleepers(child)) == (busy, 0)
        await box.close()
        async with await child.fork() as grandchild:
            assert await out(grandchild, "cat link; ls /etc/old; test ! -e /bin/cal") == "child\nnew"
    with pytest.raises(SandboxError):
        await box.exec("true")


async def test_a_snapshot_outlives_its_sandbox(box):
    await box.write("f", "then")
    async with await box.snapshot() as snapshot:
        await box.write("f", "now")
        await box.close()
        for copy in await asyncio.gather(snapshot.fork(), snapshot.fork()):
            assert await out(copy, "cat f; echo more >>f") == "then"


async def test_the_memory_limit(create):
    box = await create(limits=Limits(memory_mb=96))
    assert (await box.exec("dd if=/dev/zero of=/dev/null bs=400M count=1")).exit_code != 0
    await out(box, "dd if=/dev/zero of=/dev/null bs=20M count=1")


async def test_the_process_limit(create, sandboxes):
    unenforced(sandboxes, kubernetes="the kubelet's podPidsLimit sets it")
    box = await create(limits=Limits(processes=32))
    result = await box.exec("sh -c 'for n in $(seq 99); do sleep 9 & echo; done'; read n </dev/null; kill -9 0")
    assert 16 < result.stdout.count("\n") < 32
    await out(box, "true")


async def test_the_cpu_limit(create, sandboxes):
    box, started = await create(limits=Limits(cpus=0.25)), time.monotonic()
    if await out(box, "nproc") == "1":  # without control groups, whole cores
        return
    result = await box.exec("for n in 1 2; do timeout 2 sh -c 'while :; do :; done' & done; wait; cat /proc/$$/stat")
    assert 0 < sum(map(int, result.stdout.split()[15:17])) / 100 < 0.25 * (time.monotonic() - started) + 0.1


async def test_the_disk_limit(create, sandboxes):
    box = await create(limits=Limits(disk_mb=8))
    assert (await box.exec("head -c 9000000 /dev/zero >big; status=$?; rm big; exit $status")).exit_code != 0
    unenforced(sandboxes, kubernetes="the kubelet evicts a pod that is past the total")
    result = await box.exec("n=0; while head -c 1000000 /dev/zero >$((n += 1)); do sleep .05; done", timeout=60)
    assert (result.exit_code, "disk limit" in result.stderr) == (137, True)
    await out(box, "rm *")


async def test_a_cancelled_start_leaves_nothing(create, sandboxes):
    for delay in (0, 0.003, 0.01, 0.05):
        starting = asyncio.create_task(create())
        await asyncio.sleep(delay)
        starting.cancel()
        await asyncio.wait([starting])
        if not starting.cancelled():
            await starting.result().close()

    async def none():
        return not await sandboxes.runtime.machines("")

    await until(none)
