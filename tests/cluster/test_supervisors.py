"""On Kubernetes a supervisor serves one command after another, and none may affect the next."""

import asyncio

import pytest
from cluster.testbed import IMAGE

from forkyard import open_sandboxes
from forkyard.sandbox.running import CommandSpec


@pytest.fixture
async def box(namespace):
    async with open_sandboxes("kubernetes") as sandboxes:
        yield await sandboxes.create(IMAGE)


async def supervisor(box):
    return int((await box.exec("echo $PPID")).stdout)


async def ask(box, **request):
    async with await box.machine.connect() as channel:
        await channel.tell(**request)
        while not (answer := await channel.hear()).get("done"):
            pass
        return answer["job"]


def job(box, id, command):
    return ask(box, do="run_job", job=id, record={}, **CommandSpec(command=command).request(box.machine.info.spec))


async def test_a_command_leaves_the_next_no_descriptor_folder_variable_or_timer(box):
    first = await supervisor(box)
    look = "sleep .5; echo $PPID $PWD $A $(cat /proc/$PPID/oom_score_adj); ls /proc/self/fd"
    before = (await box.exec(look)).stdout
    for _ in range(20):
        await box.exec(f"true {'x' * 101_000}", cwd="/etc", env={"A": "1"}, timeout=2, stdin=b"unread")
    assert not (await box.exec("sleep 3", timeout=None)).timed_out
    assert (await box.exec(look)).stdout == before and before.startswith(f"{first} /workspace ")
    assert (await box.exec("cat /proc/$$/oom_score_adj")).stdout == "1000\n"


async def test_one_that_has_a_child_left_serves_no_other(box):
    first = await supervisor(box)
    await box.exec("sleep 300 >/dev/null 2>&1 &")
    assert await supervisor(box) != first


@pytest.mark.parametrize("name", ["KILL", "STOP"])
async def test_an_idle_one_that_was_signalled_is_passed_over(box, name):
    await box.exec(f"(until test -s idle; do sleep .1; done; sleep 1; kill -{name} $(cat idle)) >/dev/null 2>&1 &")
    idle = int((await box.exec("echo $PPID | tee idle")).stdout)
    await asyncio.sleep(3)
    assert await asyncio.wait_for(supervisor(box), 10) != idle


async def test_one_whose_job_may_yet_be_cancelled_serves_no_other(box):
    first = (await job(box, "a", "true"))["pid"]
    assert (await job(box, "b", "touch /dev/shm/.forkyard-jobs/b-cancel"))["pid"] == first
    assert (await job(box, "c", "true"))["pid"] != first
    assert (await ask(box, do="find_job", job="a", cancel=True))["result"]["exit_code"] == 0
    assert await ask(box, do="find_job", job="a-cancel", cancel=False) is None
