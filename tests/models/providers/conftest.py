import asyncio
import json
import os
import shutil
import socket
import ssl
from contextlib import ExitStack

import pytest
import pytest_asyncio
from models.providers.strict.services import Service
from models.providers.strict.wire import KEY
from support import ROOT

from forkyard import open_world
from forkyard.experiment.budget import Budget
from forkyard.experiment.experiment import Experiment
from forkyard.experiment.preparation import prepare
from forkyard.models import registry
from forkyard.models.endpoint import RateLimiter
from forkyard.models.registry import Models
from forkyard.rollout.manifest import Plan
from forkyard.rollout.store import read_run

KEYS = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY", "AZURE_OPENAI_API_KEY", "OPENROUTER_API_KEY"]
KEYS += ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]


@pytest.fixture(autouse=True)
def set_keys(no_real_endpoints, monkeypatch):
    prefixes = ("AWS_", "AZURE_", "GOOGLE_", "GEMINI_", "OLLAMA_", "OPENROUTER_")
    for name in [name for name in os.environ if name.startswith(prefixes) or name.upper().endswith("_PROXY")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")

    def set_keys(key):
        for name in KEYS:
            monkeypatch.setenv(name, key)

    set_keys(KEY)
    return set_keys


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """A client that ignored its address would otherwise call the real service."""
    look_up = socket.getaddrinfo

    def look_up_loopback(host, *arguments, **options):
        assert host in ("127.0.0.1", b"127.0.0.1"), f"a request was addressed to {host}"
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", look_up_loopback)
    # Nothing here uses TLS, and each client would take longer to read the certificates than to do its test.
    monkeypatch.setattr(ssl.SSLContext, "load_verify_locations", lambda *arguments, **options: None)


class Clock:
    """Sleeping moves it at once. `alarms` says what to call at which time."""

    def __init__(self):
        self.now, self.alarms = 0.0, {}

    async def sleep(self, seconds):
        self.now += seconds
        for due in [due for due in self.alarms if due <= self.now]:
            self.alarms.pop(due)()
        await asyncio.sleep(0)


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """The time of every rate limiter that a `Models` makes."""
    clock = Clock()
    monkeypatch.setattr(registry, "RateLimiter", lambda: RateLimiter(lambda: clock.now, clock.sleep))
    return clock


@pytest.fixture
def serve():
    with ExitStack() as stack:

        def serve(name):
            service = stack.enter_context(Service(name))
            stack.callback(service.shutdown)
            return service

        yield serve


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def orders(tmp_path_factory):
    """The bundled world with two tasks: `plain`, and `talk`, which needs a user and a judge.

    Opening it takes longer than most of these tests, so a module's tests share it, and their event loop.
    """
    folder = tmp_path_factory.mktemp("worlds") / "orders"
    shutil.copytree(ROOT / "src/forkyard/worlds/bundled/orders", folder)
    solution = [{"tool": "cancel", "arguments": {"id": 445}}]
    plain = {"id": "plain", "query": "I am Ada. Cancel my order.", "solution": solution}
    talk = plain | {"id": "talk", "query": "Cancel my order.", "user": "You are Ada.", "rubrics": ["Was it polite?"]}
    (folder / "tasks.jsonl").write_text(f"{json.dumps(plain)}\n{json.dumps(talk)}\n")
    async with open_world(folder) as world:
        yield folder, world


@pytest.fixture
def run(orders, tmp_path):
    """Evaluate one task, and give its episode as it was stored. No try of it may have been thrown away."""

    async def run(model, task="plain", **options):
        folder, world = orders
        plan = Plan(world=str(folder), tasks=(task,), model=model, **options)
        async with Models(plan.retries) as models:
            await Experiment(prepare(plan, world), world, models, tmp_path / "run", Budget()).run("")
        with read_run(tmp_path / "run") as store:
            episode = store.get(task, 0)
            assert episode.error or not [earlier.error for earlier in store.retried()]
            return episode

    return run
