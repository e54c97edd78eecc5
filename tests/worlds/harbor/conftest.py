from contextlib import AsyncExitStack

import pytest
import roots
from support import call

from forkyard import open_world
from forkyard.worlds.harbor import cheats


@pytest.fixture(autouse=True)
def on_bubblewrap(monkeypatch, tmp_path):
    monkeypatch.setenv("FORKYARD_RUNTIME", "bubblewrap")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(autouse=True)
def without_cheats(request, monkeypatch):
    """Trying them takes time and decides no verdict, so only the tests that ask for `cheats_are_tried` do."""

    async def none(*_):
        return ()

    if "cheats_are_tried" not in request.fixturenames:
        monkeypatch.setattr(cheats.Cheats, "find", none)


@pytest.fixture
def cheats_are_tried():
    pass


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    return str(roots.busybox_root(tmp_path_factory.mktemp("root")))


@pytest.fixture
def write(tmp_path):
    """Write a task that passes when `check` holds. A file given as None is left out."""

    def write(files=(), name="one", toml="", check="[ -f done ]", dockerfile=None):
        test = f"#!/bin/sh\nif {check}; then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n"
        usual = {"task.toml": toml, "instruction.md": f"Finish {name}.", "tests/test.sh": test}
        usual |= {"solution/solve.sh": "#!/bin/sh\ntouch done\n", "environment/Dockerfile": dockerfile}
        for file, content in (usual | dict(files)).items():
            if content is not None:
                (path := tmp_path / "tasks" / name / file).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "tasks" / name

    return write


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def load(stack, tmp_path):
    return lambda **options: stack.enter_async_context(open_world(f"harbor:{tmp_path / 'tasks'}", options))


@pytest.fixture
def start(stack, load, write):
    """Write a task, and open an attempt at it."""

    async def start(files=(), options=(), **task):
        write(files, **task)
        world = await load(**dict(options))
        return await stack.enter_async_context(world.open(world.tasks[0], 0))

    return start


@pytest.fixture
def sh():
    async def sh(attempt, command):
        """The output of a command that must succeed."""
        text = (await attempt.step(call("shell", command=command))).text
        assert text.endswith("[exit status 0]"), text
        return text.removesuffix("[exit status 0]").strip()

    return sh


@pytest.fixture
def after(sh):
    async def after(attempt, command):
        """Why a copy of the attempt fails after the command, or None."""
        async with attempt.fork() as copy:
            await sh(copy, command)
            verdict = await copy.grade([])
        return None if verdict.passed else verdict.checks[0].subject

    return after
