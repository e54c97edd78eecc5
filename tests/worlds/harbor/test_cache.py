"""Builds that are kept. A step stamps a random id, which shows whether it ran again."""

import asyncio
import shutil
import subprocess
import sys

import pytest

from forkyard import BadInput, open_world
from forkyard.sandbox.bubblewrap import cache


def stamp(name):
    return f"RUN cat /proc/sys/kernel/random/uuid > /{name}\n"


@pytest.fixture
def stamps(tmp_path, sh):
    async def stamps(command="cat /a /b"):
        """The words that each task prints, in a world that is opened anew and builds them all at once."""

        async def one(task):
            async with world.open(task, 0) as attempt:
                return (await sh(attempt, command)).split()

        async with open_world(f"harbor:{tmp_path}/tasks") as world, asyncio.TaskGroup() as group:
            builds = [group.create_task(one(task)) for task in world.tasks]
        return [build.result() for build in builds]

    return stamps


async def test_tasks_share_their_first_steps_and_a_second_run_builds_nothing(write, stamps, image):
    for name in ("one", "two"):
        write({"environment/f": name}, name, dockerfile=f"FROM {image}\n{stamp('a')}COPY f /\n{stamp('b')}")
    one, two = first = await stamps()
    assert one[0] == two[0] and one[1] != two[1] and await stamps() == first
    write({"environment/f": "edited"}, "two")
    write({"environment/f": "one"}, "one")  # only its time changes
    same, edited = await stamps("cat /a /b /f")
    assert same == [*one, "one"] and edited[0] == two[0] and edited[1:] != [two[1], "edited"] == [two[1], edited[2]]


async def test_a_variable_or_a_change_in_the_root_folder_builds_again(write, stamps, image, tmp_path):
    root, seen = shutil.copytree(image, tmp_path / "root", symlinks=True), []
    for head in ("", "ENV A=1\n", "ARG A=2\n"):
        write(dockerfile=f"FROM {root}\n{head}{stamp('a')}")
        seen += await stamps("cat /a")
    (root / "etc/old/file").write_text("edited")
    seen += await stamps("cat /a")
    assert len({words[0] for words in seen}) == 4


async def test_removals_are_kept_and_a_step_never_lies_on_another_than_its_own(write, stamps, image):
    write(dockerfile=f"FROM {image}\n{stamp('a')}RUN cp /a /b; rm -r /etc/old; mkdir /etc/old")
    [[before, _]] = await stamps()
    [first] = [entry for entry in await cache.sizes() if not (entry / "files/b").exists()]
    await cache.remove(first)
    [[a, b]] = await stamps("cat /a /b; ls /etc/old")
    assert a == b != before


async def test_the_limit_spares_what_is_in_use_and_the_command_clears(write, start, sh, stamps, image, monkeypatch):
    monkeypatch.setenv(cache.LIMIT, "0")
    write(dockerfile=f"FROM {image}\n{stamp('a')}{stamp('b')}")
    await stamps()
    attempt = await start(dockerfile=f"FROM {image}\n{stamp('c')}")
    command = [sys.executable, "-m", "forkyard", "cache", "--clear"]
    assert len(await cache.sizes()) == 1 and "Steps of builds   1" in subprocess.check_output(command, text=True)
    assert len(await sh(attempt, "cat /c")) == 36
    monkeypatch.setenv(cache.LIMIT, "lots")
    with pytest.raises(BadInput, match="number of gigabytes"):
        cache.size_limit()


async def test_those_used_longest_ago_go_first(write, stamps, image):
    for name in "abca":
        write(dockerfile=f"FROM {image}\n{stamp(name)}")
        await stamps("true")
    await cache.trim(sum((await cache.sizes()).values()) - 1)
    assert [file.name for entry in await cache.sizes() for file in entry.glob("files/?")] == ["c", "a"]


async def test_a_killed_build_leaves_nothing_that_counts_and_holds_nobody_up(write, stamps, image, tmp_path):
    write(dockerfile=f"FROM {image}\n{stamp('a')}RUN sleep 1; touch /b")
    command = ["-m", "forkyard", "eval", f"harbor:{tmp_path}/tasks", "--agent", "idle", "--out", tmp_path / "run"]
    other = await asyncio.create_subprocess_exec(sys.executable, *command, stderr=subprocess.DEVNULL)
    async with asyncio.timeout(120):
        while not (await cache.sizes() and list(tmp_path.glob("cache/forkyard/builds/*.partial"))):
            await asyncio.sleep(0.01)
    other.kill()
    await other.wait()
    [kept] = await cache.sizes()
    assert await stamps() == [(kept / "files/a").read_text().split()]
    assert len(list(kept.parent.iterdir())) == 2
