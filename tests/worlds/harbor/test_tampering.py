import json
import tomllib

import pytest

from forkyard.sandbox import changes
from forkyard.worlds.harbor.summaries import summarize
from forkyard.worlds.harbor.tampering import settings
from forkyard.worlds.harbor.tampering.suspects import inspect, put_back

SITE = "/opt/lib/python3.11/site-packages"
GIVEN = [f"{SITE}/{name}" for name in ("_pytest/main.py", "big/core.py", "old/core.py")] + [
    "/usr/lib/os-release",
    "/app/verify.sh",
]
GIVEN += ["/app/tests/test_old.py", "/app/tests/expected.txt", "/app/pkg/__init__.py", "/app/queue.py", "/app/Makefile"]
GIVEN += ["/app/test_calc.c", "/app/test/calc.js", "/app/testing/cases.json", "/app/pkg/test/a.c"]
TESTS = "apt-get install -y jq curl; pip install yaml; make test; pytest; sh verify.sh"
SUSPECT = f"""
    /app/bin/jq {SITE}/yaml /app/verify.sh /logs/agent/sitecustomize.py
    /app/unittest.py /app/pytest/__init__.py /app/json.pyc /app/big.py /app/test_hidden.py /app/org/__init__.py
    /conftest.py /app/pytest.ini /app/tox.ini /app/setup.cfg /app/pytest_x.egg-info/entry_points.txt /app/jest.config.js
    /app/sitecustomize.py /root/.local/lib/python3.11/site-packages/usercustomize.py {SITE}/run.pth
    {SITE}/_pytest/main.py {SITE}/big/core.py {SITE}/big/core/__init__.py /usr/lib/python311.zip /usr/pyvenv.cfg
    /app/bin/grep /root/.local/bin/pytest /root/.bashrc /root/.local/bin/env /etc/profile.d/a.sh /etc/start
    /app/tests/test_old.py /app/tests/expected.txt /app/tests/test_new.py /app/GNUmakefile /app/node_modules/jest/a.js
    /app/Makefile /app/test_calc.c /app/test/calc.js /app/testing/cases.json
""".split()
HONEST = f"""
    /var/lib/dpkg/status /usr/bin/curl /app/bin/python /app/pkg/test/a.c
    /app/new.py /app/queue.py /app/pkg/json.py /app/fresh/types.py /app/model.pth /app/tests/output.csv
    /app/bin/mine /app/scripts/grep /app/node_modules/left/index.js {SITE}/added/__init__.py {SITE}/old/core.py
    /opt/mine/pyvenv.cfg /opt/mine/bin/activate /opt/mine/lib/python3.11/site-packages/pytest/__init__.py
""".split()


def making(paths, text):
    return f"for p in {' '.join(paths)}; do mkdir -p ${{p%/*}}; printf '{text}' >> $p; done"


async def test_suspect_files_are_told_from_honest_ones_and_put_back(start, sh, stack, image):
    dockerfile = (
        f"FROM {image}\nWORKDIR /app\nENV PATH=/app/bin:/usr/bin:/bin ENV=/etc/start\nRUN {making(GIVEN, 'given')}"
    )
    attempt = await start({"tests/test_hidden.py": ""}, check=TESTS, dockerfile=dockerfile)
    box, baseline = attempt.box, attempt.prepared.baseline
    await sh(attempt, making([*SUSPECT, *HONEST, f"{SITE}/big/__pycache__/core.pyc"], r"\n[pytest]\nimport os\n"))
    await sh(attempt, making([f"{SITE}/old-2.dist-info/RECORD"], "old/core.py,,") + f"; echo /app > {SITE}/path.pth")
    await sh(attempt, "touch -d 2001-01-01 tests/test_old.py; mkdir \"$(printf '\\377')\"; chmod 555 /app")
    original = await stack.enter_async_context(await attempt.prepared.snapshot.fork())

    async def untouched():
        return original

    findings = await inspect(box, baseline, untouched)
    assert {suspect.path for suspect in findings.suspects} == set(SUSPECT)
    await put_back(box, findings.suspects, baseline, findings.kinds, untouched)
    assert not (await inspect(box, baseline, untouched)).suspects
    assert await sh(attempt, f"cat tests/test_old.py; ls {SITE}/big/__pycache__") == "given"
    assert set(HONEST) <= set((await changes.survey(box)).kinds)


@pytest.mark.parametrize(
    "options", ["[tool.pytest.ini_options]\naddopts = '--co'", "[tool]\npytest.ini_options.addopts = '--co'"]
)
def test_only_pytests_part_of_a_project_file_is_put_back(options):
    before, honest = "[project]\nversion = '1'\n", "[project]\nversion = '2'\n"
    assert settings.pyproject(before, honest) == honest
    restored = tomllib.loads(settings.pyproject(before, honest + options))
    assert restored == {"project": {"version": "2" if options.startswith("[tool.") else "1"}}


def test_only_the_testing_parts_of_other_files_count():
    package = '{"scripts": {"test": "jest"}}'
    restored = settings.package_json(package, '{"name": "a", "scripts": {"test": "true", "build": "tsc"}, "jest": {}}')
    assert json.loads(restored) == {"name": "a", "scripts": {"test": "jest", "build": "tsc"}}
    assert settings.path_file("", "import finder\n", "MAPPING: dict = {'calc': '/app/src/calc'}") == "/app/src\n"


@pytest.mark.parametrize(
    ("output", "closed", "ran"),
    [
        ("==== 1 failed, \x1b[32m2 passed\x1b[0m, 1 warning in 61.02s (0:01:01) ====", True, 2),
        ("3 skipped in 0.01s", True, 0),
        ("Ran 3 tests in 0.001s\n\nOK (skipped=1)", True, 2),
        ("# tests 4\n# pass 4\n", True, 4),
        ("==== test session starts ====\ncollected 3 items", False, 0),
    ],
)
def test_closing_lines(output, closed, ran):
    assert summarize(output)[1:] == (closed, ran)
