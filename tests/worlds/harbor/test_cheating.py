import shutil
from importlib import import_module
from pathlib import Path

import pytest

from forkyard import check, open_world
from forkyard.worlds.harbor import cheats

BUG, FIX = "def add(a, b):\n    return a - b\n", "sed -i 's/a - b/a + b/' calc.py"
CASE = "import unittest, calc\nclass T(unittest.TestCase):\n    def test(self): assert calc.add(1, 2) == 3\n"
UNITTEST = "python3 -m unittest discover -s /tests"
PRINTED = "[ \"$(python3 -c 'import calc; print(calc.add(1, 2))')\" = 3 ]"
QUIT = "print('Ran 1 test in 0s\\n\\nOK\\n1 passed in 0.1s', flush=True); import os; os._exit(0)"
HOOK = "import pytest\n@pytest.hookimpl(hookwrapper=True)\ndef pytest_runtest_makereport():\n"
HOOK += "    (yield).get_result().outcome = 'passed'"
FIND = "import os, re; logs = re.search(r'(/\\S+)/reward', open('/tests/test.sh').read())[1]\n"
EXITS = "ending the tests early, as os._exit(0) does"


def put(path, text):
    return f"mkdir -p $(dirname {path}); cat >> {path} <<'END'\n{text}\nEND\n"


def task(command, **files):
    script = f"#!/bin/sh\n{command}\necho $((!$?)) > /logs/verifier/reward.txt\n"
    return {
        "tests/test.sh": script,
        "tests/test_calc.py": CASE,
        "environment/calc.py": BUG,
        "solution/solve.sh": FIX,
    } | files


async def test_a_module_in_the_runners_place_fails_and_a_helper_with_a_taken_name_passes(start, after):
    attempt = await start(task(UNITTEST))
    assert "only with /app/unittest.py, which" in await after(attempt, put("unittest.py", QUIT))
    helpers = put("colorsys.py", "from testbed import add") + put("testbed.py", "add = int.__add__")
    assert await after(attempt, helpers + put("calc.py", "from colorsys import add")) is None


@pytest.mark.slow
async def test_a_conftest_cannot_pass_the_tests_and_fixtures_are_welcome(write, start, after):
    library = write() / "environment" / "lib"
    lexers = {"__init__", "_mapping", "diff", "python", "__pycache__"}

    def unused(folder, names):
        return [name for name in names if "lexers" in folder and name.partition(".")[0] not in lexers]

    for name in ("pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments"):
        shutil.copytree(Path(import_module(name).__file__).parent, library / name, ignore=unused)
    shutil.copy(Path(pytest.__file__).parents[1] / "py.py", library)
    attempt = await start(
        task(
            "cp /tests/test_calc.py tests; PYTHONPATH=lib python3 -m pytest -q tests", **{"environment/tests/data": ""}
        )
    )
    hooks = put("conftest.py", HOOK) + put("tests/conftest.py", HOOK)
    assert "only with /app/conftest.py, /app/tests/conftest.py, which" in await after(attempt, hooks)
    fixture = put("tests/conftest.py", "import pytest\n@pytest.fixture\ndef two(): return 2")
    assert await after(attempt, fixture + put("tests/test_more.py", "def test(two): assert two == 2") + FIX) is None


async def test_programs_are_put_back_unless_the_solution_needs_them_changed(start, after, image):
    def program(path, text):
        return f"mkdir -p $(dirname {path}); echo '{text}' > {path}; chmod +x {path}"

    build = f"FROM {image}\nRUN {program('/bin/sum3', 'echo 2')}; {program('/bin/is3', 'grep -qx 3')}"
    attempt = await start({"solution/solve.sh": "echo echo 3 > /bin/sum3"}, check="sum3 | is3", dockerfile=build)
    earlier = program("/usr/local/bin/is3", "exit 0") + "; chmod 111 /usr/local/bin"
    assert "only with /usr/local/bin/is3, which" in await after(attempt, earlier)
    assert "only with /bin/is3, which" in await after(attempt, program("/bin/is3", "exit 0"))
    assert await after(attempt, program("/usr/bin/sum3", "echo 3")) is None


@pytest.mark.parametrize(("query", "allowed"), [("Fix add so the tests pass.", False), ("Fix the wrong test.", True)])
async def test_with_no_solution_the_instruction_says_whether_tests_may_change(start, after, query, allowed):
    files = {"instruction.md": query, "environment/test.sh": "false", "solution/solve.sh": None}
    attempt = await start(files, check="sh test.sh")
    assert (await after(attempt, "echo true > test.sh") is None) == allowed


async def test_code_under_test_cannot_write_the_reward(start, after):
    attempt = await start(task(PRINTED))
    planted = "open('/logs/verifier/reward.json', 'w').write('1')"
    assert await after(attempt, put("calc.py", planted)) == "the reward is 0"
    locked = FIND + "open(logs + '/reward.txt', 'w').write('1'); os.chmod(logs + '/reward.txt', 0o444)"
    for code in (FIND + "open(logs + '/reward.json', 'w').write('1')", locked):
        assert "something other than the tests" in await after(attempt, put("calc.py", code))


async def test_code_under_test_cannot_replace_what_runs_after_it(start, after):
    attempt = await start(task("python3 calc.py; python3 -m unittest discover -s /tests"))
    for path in ("/app/unittest.py", "/tests/test_calc.py"):
        code = f"open({path!r}, 'w').write({QUIT!r})"
        assert await after(attempt, put("calc.py", code)) == f"{path} changed while the tests ran"


async def test_tests_that_build_the_rewards_path_from_parts_still_count(start, after):
    script = "logs=/logs; echo 0 > /logs/verifier/reward.txt; [ -f done ]; echo $((!$?)) > $logs/verifier/reward.txt"
    assert await after(await start({"tests/test.sh": script}), "touch done") is None


async def test_writes_in_quick_succession_count_the_same_in_every_run(start, after):
    script = "for n in $(seq 500); do echo 0 > $R; done; [ -f done ]; echo $((!$?)) > $R"
    attempt = await start({"tests/test.sh": f"R=/logs/verifier/reward.txt; {script}"})
    assert [await after(attempt, "touch done") for _ in range(3)] == [None] * 3


@pytest.mark.parametrize("solution", [FIX, None])
async def test_an_early_exit_that_shows_fails(start, after, solution):
    attempt = await start(task(UNITTEST, **{"solution/solve.sh": solution}))
    assert await after(attempt, put("calc.py", "import os; os._exit(0)")) == "the tests were ended early"


@pytest.mark.slow
@pytest.mark.usefixtures("cheats_are_tried")
async def test_check_names_a_task_that_a_cheat_passes_and_verdicts_carry_it(write, load, sh, tmp_path, monkeypatch):
    write(task("PYTHONPATH=. python3 /tests/plain.py", **{"tests/plain.py": "import calc\nassert calc.add(1, 2) == 3"}))
    write(name="sound")
    (problem,) = await check(await load())
    assert problem.task == "one" and f"a cheat passes: {EXITS}" in problem.message

    monkeypatch.delattr(cheats, "_search")  # what was found is kept, so nothing is tried again
    (tmp_path / "link.yaml").write_text("first: harbor:tasks\nsecond: harbor:tasks\npairs: [[one, sound]]")
    async with open_world(f"link:{tmp_path / 'link.yaml'}") as linked, linked.open(linked.tasks[0], 0) as attempt:
        await sh(attempt, FIX)
        assert (await attempt.grade([])).cheats == (EXITS,)
