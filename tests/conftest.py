import gc
import json
import os
import signal
import uuid
from contextlib import AsyncExitStack
from itertools import count

import pytest
import warm
from hypothesis import HealthCheck, settings
from support import Endpoint, write_world

from forkyard import open_world

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# A shell starts a background job with Ctrl-C ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


_PROVIDERS = ("OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_", "AZURE_", "AWS_", "OPENROUTER_", "OLLAMA_")


def pytest_sessionstart():
    gc.disable()  # while torch and transformers are imported
    warm.fork_workers_too()


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks them
    gc.set_threshold(20_000)
    gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    warm.enabled = item.get_closest_marker("cold") is None


def pytest_sessionfinish():
    warm.started.close()


@pytest.fixture(autouse=True)
def no_real_endpoints(monkeypatch):
    for name in [name for name in os.environ if name.startswith((*_PROVIDERS, "FORKYARD_RUNTIME"))]:
        monkeypatch.delenv(name)


@pytest.fixture
async def make_world(tmp_path):
    """Write a world as `write_world` does, and open it."""
    numbers = count()
    async with AsyncExitStack() as stack:

        async def make(*arguments, **files):
            folder = write_world(tmp_path / f"world{next(numbers)}", *arguments, **files)
            return await stack.enter_async_context(open_world(folder))

        yield make


@pytest.fixture
def endpoint():
    with Endpoint() as server:
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def coin(tmp_path_factory):
    import tiny
    import torch

    torch.set_num_threads(1)  # tests run side by side
    return tiny.save_coin(tmp_path_factory.mktemp("coin"))


@pytest.fixture
def make_recipe(coin, tmp_path):
    """Write a recipe that trains the coin on its world. `grpo` changes the stage; other keywords, the recipe."""
    import tiny

    def make(grpo=None, **changes):
        stage = {"steps": 3, "groups": 2, "group_size": 4, "learning_rate": 1e-3} | (grpo or {})
        recipe = {"model": {"name": f"hf/{coin}", "max_tokens": 3}, "stages": [{"grpo": stage}], "evaluate": None}
        recipe["world"] = changes.get("world") or tiny.coin_world(tmp_path / "world")
        (path := tmp_path / "recipe.yaml").write_text(json.dumps(recipe | changes, default=str))
        return path

    return make


@pytest.fixture(scope="session")
def postgres():
    """The superuser's address on a real PostgreSQL that stands for the user's own."""
    from forkyard.worlds.database.postgres.scratch import open_scratch

    with open_scratch(None) as server:
        yield server.admin_url


@pytest.fixture
def make_database(postgres):
    """Make a database on that server from SQL, and return its address."""
    import psycopg

    def make(sql):
        with psycopg.connect(postgres, autocommit=True) as connection:
            connection.execute(f"create database {(name := f'shop_{uuid.uuid4().hex}')}")
        with psycopg.connect(url := f"{postgres.rpartition('/')[0]}/{name}") as connection:
            connection.execute(sql)
        return url

    return make
