"""Scripted players for `travel`, and a network with no way out. They test the plumbing, and measure nothing."""

import asyncio
import json
import os
import subprocess
from contextlib import contextmanager
from functools import cache

from support import ROOT, Endpoint, service

from forkyard import open_world

QUESTION, CONSENT, GOODBYE = "Shall I go ahead?", "Yes, please do.", "That is all from me."


@cache
def travel():
    async def tasks():
        async with open_world("travel") as world:
            return {task.id: task for task in world.tasks}

    return asyncio.run(tasks())


def perfect(task):
    """Chat Completions replies: a question if there is a user, the solution's calls, and all that must be said."""
    calls = [step.to_call().model_copy(update={"id": f"c{n}"}).to_chat() for n, step in enumerate(task.solution)]
    return [
        *([{"content": QUESTION}] if task.user else []),
        *({"content": None, "tool_calls": [call]} for call in calls),
        {"content": "\n".join([*task.says, GOODBYE])},
    ]


def idle(task):
    return [{"content": ""}]


class UserAndJudge:
    """The user consents once and then leaves. The judge says yes only if it is shown the perfect last reply."""

    def __init__(self):
        self.consents = self.approvals = 0
        self.is_down = False

    def __call__(self, request):
        if self.is_down:
            return 401, {"error": {"message": "down"}}, {}
        heard = request["messages"][-1]["content"]
        if request["model"] == "user":
            self.consents += heard == QUESTION
            return CONSENT if heard == QUESTION else "<DONE>"
        self.approvals += GOODBYE in heard
        return json.dumps({"answer": "yes" if GOODBYE in heard else "no"})

    def assert_asked(self, plays=1):
        """After that many perfect plays of every task."""
        tasks = travel().values()
        assert self.consents == plays * sum(bool(task.user) for task in tasks) > 0
        assert self.approvals == plays * sum(len(task.rubrics) for task in tasks) > 0


@contextmanager
def served_travel(*arguments, env=None):
    """The world's address, and its user and judge."""
    with Endpoint() as endpoint:
        endpoint.respond = UserAndJudge()
        models = [
            f"--{role}-{part}"
            for role in ("user", "judge")
            for part in (f"model=openai/{role}", f"base-url={endpoint.url}")
        ]
        with service("--world", "travel", *models, *arguments, env=env) as server:
            yield f"{server.address}/worlds/travel", endpoint.respond
        endpoint.shutdown()


def offline(*command, folder):
    """Other people's trainers report to their makers, so they run where there is only loopback."""
    inside = ["unshare", "-rnpf", "--mount-proc", "--kill-child", "sh", "-ec", 'ip link set lo up; "$@"', "sh"]
    env = {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin", "PYTHONPATH": str(ROOT / "tests"), "HOME": str(folder)}
    env |= {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        [*inside, *map(str, command)], cwd=folder, env=env, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stdout + done.stderr
