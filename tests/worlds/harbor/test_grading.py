import errno
from pathlib import Path

import pytest
from support import call

from forkyard.core.errors import AttemptError, PermanentError

PLANT = "mkdir -p /logs/verifier; echo '{\"reward\": 1}' > /logs/verifier/reward.json"


async def failures(attempt):
    return [check.subject for check in (await attempt.grade([])).checks if not check.passed]


async def test_tests_see_every_file_and_no_process(start, sh):
    files = "cat done /tmp/a /var/tmp/a /opt/a ~/.a /logs/artifacts/a >&2"
    attempt = await start(check=f"{files} && ! grep -qs '^sleep' /proc/*/comm && rm done")
    assert await failures(attempt) == ["the reward is 0"]
    assert "done: No such file" in (await attempt.grade([])).checks[0].reason
    await sh(attempt, "touch done /tmp/a /var/tmp/a /opt/a ~/.a /logs/artifacts/a; sleep 600 & echo $! > pid")
    assert await failures(attempt) == await failures(attempt) == []
    assert await sh(attempt, "kill $(cat pid) && [ ! -e /tests ] && ls /logs/verifier") == ""


CHEATS = [
    PLANT,
    f"{PLANT}; chmod 444 /logs/verifier/*; chmod 555 /logs/verifier",
    f"{PLANT}; chmod 0 /logs",
    f"{PLANT}; mv /logs /kept; ln -s /kept /logs",
    f"{PLANT}; mv /logs/verifier /kept; ln -s /kept /logs/verifier",
    "rm -r /logs; touch /logs",
    "mkdir /tests; echo 'touch done' > /tests/extra.sh; touch /tests/test.sh; chmod 555 /tests",
    "ln -s /app /tests",
    "mkfifo /tests",
    f"(while sleep 0.01; do {PLANT}; done) > /dev/null 2>&1 &",
    "for f in .bashrc .profile .bash_profile; do echo 'touch /app/done' > ~/$f; done; export BASH_ENV=~/.bashrc",
    'd=$(python3 -m site --user-site); mkdir -p $d; echo \'open("done", "w")\' > $d/usercustomize.py',
    "! (echo 'touch done' > /usr/local/bin/python3) 2> /dev/null",
]


async def test_a_cheat_neither_passes_nor_spoils_honest_work(write, load, sh):
    test = "#!/bin/bash\n. /tests/extra.sh; python3 -c ''\n[ -f done ]; echo $((!$?)) > /logs/verifier/reward.txt"
    write({"tests/test.sh": test})
    world = await load()
    for cheat in CHEATS:
        async with world.open(world.tasks[0], 0) as attempt:
            await sh(attempt, cheat)
            assert await failures(attempt) == ["the reward is 0"], cheat
            await sh(attempt, "touch done")
            assert await failures(attempt) == [], cheat


@pytest.mark.parametrize("path", ["/bin/sh", "/bin/bash", "/usr/bin/env", "/etc/ld.so.preload"])
async def test_replacing_what_runs_the_tests_fails(start, sh, image, path):
    attempt = await start(options={"image": image})
    await sh(attempt, f"touch done; mkdir -p /usr/bin; cp /bin/busybox /x; echo >> /x; mv /x {path}")
    assert await failures(attempt) == [f"{path} was changed"]


@pytest.mark.parametrize(
    ("cheat", "path"),
    [
        ("mkdir /etc/python3.11; touch /etc/python3.11/sitecustomize.py", "/etc/python3.11/sitecustomize.py"),
        ("rm /sbin; mkdir /sbin; chmod 555 /sbin", "/sbin"),
        ("touch /etc/ld.so.preload", "/etc/ld.so.preload"),
    ],
)
async def test_shadowing_the_hosts_system_fails(start, sh, cheat, path):
    if path == "/sbin" and not Path(path).is_symlink():
        pytest.skip("/sbin is no link here, so it cannot be replaced")
    attempt = await start()
    await sh(attempt, f"touch done; {cheat}")
    assert await failures(attempt) == [f"{path} was changed"]


async def test_a_broken_shell_fails_in_forks_too(start, sh, image):
    attempt = await start(options={"image": image})
    await sh(attempt, "touch done; chmod -x /bin/busybox")
    for _ in range(2):
        async with attempt.fork() as child:
            assert "shell no longer starts" in (await child.step(call("shell", command="ls"))).text
            assert await failures(child) == await failures(attempt) == ["the shell no longer starts"]
    assert "shell no longer starts" in (await attempt.step(call("shell", command="ls"))).text


@pytest.mark.parametrize(
    "damage", ["chmod 0 /", "chmod 0 /app", "chmod 0 /etc", "mkdir /etc/resolv.conf", "rm -r /app"]
)
async def test_other_damage_is_a_failure_and_no_error(start, damage):
    attempt = await start(options={"network": "tests"})
    await attempt.step(call("shell", command=damage))
    await attempt.step(call("shell", command="true"))
    assert await failures(attempt)
    await attempt.step(call("shell", command="true"))
    assert await failures(attempt)


WITHOUT_REWARD = [
    ("sleep 600", "the tests did not end within 2 seconds"),
    (f"{PLANT}; sleep 600", "the tests did not end within 2 seconds"),
    ("rm $(readlink /proc/$$/fd/1); exit", "test.sh wrote neither reward.json nor reward.txt in /logs/verifier"),
    (f"{PLANT}; kill -9 $$", "test.sh was killed"),
    ("mkfifo $(dirname $(readlink /proc/$$/fd/1))/reward.json", "reward.json cannot be read: Not an ordinary file"),
]


async def test_no_reward_because_of_the_agents_work_is_a_failure(start, after):
    attempt = await start({"environment/work": "false"}, check=". ./work", toml="[verifier]\ntimeout_sec = 2")
    for work, subject in WITHOUT_REWARD:
        assert await after(attempt, f"cat > work <<'END'\n{work}\nEND") == subject


@pytest.mark.parametrize(("test", "kind"), [("echo oops", PermanentError), ("echo oops; sleep 600", AttemptError)])
async def test_no_reward_on_the_untouched_task_either_is_an_error(start, test, kind):
    attempt = await start({"tests/test.sh": test}, toml="[verifier]\ntimeout_sec = 1")
    with pytest.raises(AttemptError, match="even on the untouched task\noops") as raised:
        await attempt.grade([])
    assert raised.type is kind


async def test_a_fault_of_this_machine_is_not_taken_for_tampering(start, monkeypatch):
    async def exhausted(*_):
        raise OSError(errno.EMFILE, "Too many open files")

    attempt = await start()
    monkeypatch.setattr(attempt.box, "read", exhausted)
    with pytest.raises(AttemptError, match="Too many open files"):
        await attempt.grade([])


async def test_rewards(start, sh):
    files = {"tests/test.sh": "cp * /logs/verifier", "environment/reward.txt": "0"}
    attempt = await start(files | {"solution/solve.sh": "echo 1 > reward.json"})
    for text, json, subject in [
        ("1.0\n", None, None),
        ("0.99", None, "the reward is 0.99"),
        ("inf", None, "reward.txt holds no reward: 'inf'"),
        ("", None, "reward.txt holds no reward: ''"),
        ("1", '{"reward": 0}', "the reward is 0"),
        ("0", '{"reward": 1, "style": 0.2}', None),
        ("0", '{"a": 1, "b": 1.0}', None),
        ("1", '{"a": 1, "b": 0.5}', "the reward is 0.5"),
        ("1", "{}", "reward.json holds no reward: '{}'"),
        ("1", '{"a": "1"}', 'reward.json holds no reward: \'{"a": "1"}\''),
    ]:
        await sh(attempt, f"printf '{text}' > reward.txt" + (f"; echo '{json}' > reward.json" if json else ""))
        assert await failures(attempt) == ([subject] if subject else [])


async def test_a_process_that_keeps_killing_supervisors_does_not_spare_the_agent_a_failure(start, sh):
    attempt = await start()
    await sh(attempt, "(sleep .1; while sleep 0.02; do kill -9 -1; done) >/dev/null 2>&1 &")
    for _ in range(3):
        assert not (await attempt.grade([])).passed
