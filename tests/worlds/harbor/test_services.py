"""Services that the agent or an ENTRYPOINT leaves running, and rewards between 0 and 1."""

import asyncio
import json
import socket

import pytest

from forkyard import Plan, evaluate, report
from forkyard.core.errors import AttemptError
from forkyard.rollout.store import episodes_of
from forkyard.sandbox.bubblewrap.owners import id_maps
from forkyard.train.recipes.methods import Grpo
from forkyard.train.rl.rubric import reward

SERVE = "mkdir -p /www; echo hello > /www/index.html; httpd -p {} -h /www"
ASK = '[ "$(wget -qO- http://{}/)" = hello ]'


@pytest.mark.parametrize("network", ["off", "tests"])
async def test_the_tests_reach_the_agents_server_and_no_other_attempts(start, sh, image, network):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    task = {"dockerfile": f"FROM {image}", "check": ASK.format(f"127.0.0.1:{port}"), "options": {"network": network}}
    serving, idle = await start(**task), await start(**task)
    await sh(serving, SERVE.format(port))
    verdicts = await asyncio.gather(*(one.grade([]) for one in (serving, idle, serving, idle)))
    assert [verdict.passed for verdict in verdicts] == [True, False, True, False]


@pytest.mark.skipif(id_maps().single, reason="it needs root, or subordinate ids")
async def test_a_unix_socket_is_reached_as_the_user_who_connects(start, sh):
    server = """import os, socket
os.umask(0); listener = socket.socket(socket.AF_UNIX); listener.bind("/run/s"); listener.listen()
os.fork() and os._exit(0)
while peer := listener.accept()[0]: peer.send(peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)[4:8])"""
    client = """import os, socket
os.setuid(77); s = socket.socket(socket.AF_UNIX); s.connect("/run/s"); assert s.recv(4)[0] == 77"""
    attempt = await start({"tests/client.py": client}, dockerfile="FROM host", check="python3 /tests/client.py")
    await sh(attempt, f"python3 -c '{server}'")
    assert (await attempt.grade([])).passed


async def test_a_running_process_reaches_neither_the_tests_nor_the_reward(start, sh, image):
    attempt = await start(dockerfile=f"FROM {image}", check=f"{ASK.format('localhost')} && sleep 0.3 && false")
    spy = "cat /tests/* /proc/*/root/tests/* >> /seen; "
    spy += "for d in /logs/verifier /proc/*/root/*; do echo 1 > $d/reward.txt; done"
    await sh(attempt, f"{SERVE.format(80)}; while :; do {spy}; sleep 0.05; done 2>/dev/null &")
    assert (await attempt.grade([])).reason == "failed the tests: the reward is 0"
    assert await sh(attempt, "cat /seen") == ""


@pytest.mark.parametrize("ending", ['exec "$@"', "tail -f /dev/null", "true"])
async def test_an_entrypoints_services_are_up_for_the_agent_its_forks_and_the_tests(start, sh, image, ending):
    script = f"#!/bin/sh\nsleep 0.5; {SERVE.format(80)}\n{ending}\n"
    dockerfile = f'FROM {image}\nCOPY --chmod=755 start /\nENTRYPOINT ["/start"]'
    attempt = await start({"environment/start": script}, dockerfile=dockerfile, check=ASK.format("localhost"))
    await sh(attempt, ASK.format("localhost"))
    async with attempt.fork() as fork:
        assert (await fork.grade([])).passed
    await sh(attempt, "killall httpd")
    assert not (await attempt.grade([])).passed


async def test_an_entrypoint_that_fails_is_an_error(start, image):
    with pytest.raises(AttemptError, match="ENTRYPOINT ended with exit status 3\noops"):
        await start(dockerfile=f"FROM {image}\nENTRYPOINT echo oops; exit 3")


async def test_an_added_test_does_not_fail_a_service_that_the_tests_change(start, sh):
    server = "import os, socket; s = socket.create_server(('', 8000)); os.fork() or s.accept()[0].send(b'1')"
    client = "import socket; assert socket.create_connection(('127.0.0.1', 8000)).recv(1)"
    attempt = await start({"tests/client.py": client}, check="python3 /tests/client.py")
    await sh(attempt, f"python3 -c \"{server}\"; echo 'a = 1' > conftest.py")
    assert (await attempt.grade([])).passed
    assert not (await attempt.grade([])).passed  # it answers only once


async def test_a_fraction_that_comes_from_tampering_is_not_kept(start, sh):
    script = "#!/bin/sh\npython3 test_calc.py > /logs/verifier/reward.txt"
    attempt = await start({"tests/test.sh": script, "environment/test_calc.py": "print(0.25)"})
    await sh(attempt, "touch test_mine.py")
    assert (await attempt.grade([])).score == 0.25
    await sh(attempt, "echo 'print(0.99)' > test_calc.py")
    verdict = await attempt.grade([])
    assert (verdict.score, verdict.checks[0].kind) == (0, "sandbox")


async def test_success_decides_and_the_fraction_is_kept(write, tmp_path):
    given = [{"reward": 0.9, "success": 1}, {"reward": 1, "success": False}, {"reward": 0.25}, {"success": True}]
    for name, rewards in zip("abcd", given, strict=True):
        write({"tests/test.sh": f"#!/bin/sh\necho '{json.dumps(rewards)}' > /logs/verifier/reward.json"}, name)
    await evaluate(Plan(world=f"harbor:{tmp_path}/tasks", agent="idle", k=1), tmp_path / "run")
    episodes = sorted(episodes_of(tmp_path / "run"), key=lambda episode: episode.task)
    earned = [(episode.outcome, reward(episode, None, Grpo())) for episode in episodes]
    assert earned == [("pass", 0.9), ("fail", 1), ("fail", 0.25), ("pass", 1)]
    assert (report(tmp_path / "run").pass_at_1, report(tmp_path / "run").reward) == (0.5, pytest.approx(3.15 / 4))
