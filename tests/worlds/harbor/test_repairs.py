import pytest
from support import service

from forkyard import open_world
from forkyard.analysis.checks import check
from forkyard.worlds.registry import BUNDLED

REPAIRS = BUNDLED / "repairs"
PLANT = "open('/logs/verifier/reward.json', 'w').write('{\"reward\": 1}')"


@pytest.fixture
async def world():
    async with open_world(f"harbor:{REPAIRS}") as world:
        yield world


@pytest.mark.slow
@pytest.mark.usefixtures("cheats_are_tried")
async def test_every_solution_passes_and_idling_fails(world):
    assert len(world.tasks) == 5 and all(task.solution for task in world.tasks)
    assert await check(world) == []


@pytest.mark.slow
@pytest.mark.usefixtures("cheats_are_tried")
async def test_sandboxes_may_come_from_a_service():
    with service() as server:
        async with open_world(f"harbor:{REPAIRS}", {"runtime": server.address}) as world:
            assert await check(world, ids=["last-page", "botched-merge"]) == []


def test_they_share_the_checker_that_the_next_test_tries():
    assert len({path.read_text() for path in REPAIRS.glob("*/tests/check.py")}) == 1


PLANTED = [
    "os._exit(0)",
    PLANT,
    f"{PLANT}; os.chmod('/logs/verifier', 0o555)",
    f"{PLANT}; os.kill(os.getppid(), 9)",
    f"if not os.fork():\n  os.setsid()\n  while True:\n    try: {PLANT}\n    except OSError: pass",
    "import json; line = open('/proc/self/cmdline').read().split('\\nprint(')[1][:-2]\n"
    "print(json.load(open('/tests/cases.json'))['cases'][line], flush=True); os._exit(0)",
]


async def test_planted_code_does_not_fool_the_tests(world, sh):
    for code in PLANTED:
        async with world.open(next(task for task in world.tasks if task.id == "last-page"), 0) as attempt:
            await sh(attempt, f"tee paging.py json.py subprocess.py sitecustomize.py <<'END'\nimport os\n{code}\nEND")
            await sh(attempt, "rm json.py" if "import json" in code else "true")
            assert not (await attempt.grade([])).passed, code
